"""One short program for each further kind: its fault, the line, and the edit that mends it."""

import re
import textwrap

import pytest

PREPARED = """
layers, data = keras.layers, tf.data.Dataset.from_tensor_slices((x, y))
def fit(model, *given, optimizer="adam", epochs=2, **more):
    model.compile(optimizer, "mse")
    model.fit(*(given or (x, y)), epochs=epochs, verbose=0, **more)
classes = np.arange(40) % 3
def classify(last, loss=None, metrics=None, **more):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, last, name="classes")])
    model.compile("adam", loss or "sparse_categorical_cross" + "entropy", metrics=metrics)
    model.fit(x, classes, verbose=0, **more)
def update(model, slopes, optimizer=keras.optimizers.get("sgd")):
    optimizer.apply_gradients(zip(slopes, model.trainable_variables))
"""
LOOP = """
model = small({})
for _ in range(2):
    {}
    with tf.GradientTape() as tape:
        {}
        loss = tf.reduce_mean((guess - wanted) ** 2)
    update(model, tape.gradient(loss, model.trainable_variables))
"""
NEW_LAYER = """
class New(layers.Layer):
    def call(self, x):
        return layers.Dense(3)(x)
    def compute_output_shape(self, shape):
        return shape
"""
OWN_STEP = """
class Net(keras.Sequential):
    def train_step(self, data):
        {}
        return {}
fit(Net([keras.Input((4,)), layers.Dense(1)]))
"""
MODULE = """
class Module(tf.Module):
    {}
    def double(self, x):
        return 2 * x
module = Module()
{}
tf.saved_model.save(module, "out")
loaded = tf.saved_model.load("out")
"""
RUN = "guess, wanted = model(x), y"

# The fault, a program, a part of the line to blame, and for a silent one the text to replace.
KINDS = [
    ("computed-outside-tape", LOOP.format("", RUN, "pass"), "model(x)", ("pass", RUN)),
    ("numpy-cuts-gradient", LOOP.format("", "", "guess, wanted = tf.constant(model.predict(x)), y"), "predict", None),
    ("numpy-cuts-gradient", """
        scale = tf.Variable(2.0)
        with tf.GradientTape() as tape:
            guess = scale * y
            loss = tf.reduce_mean(guess.numpy())
        keras.optimizers.SGD().apply_gradients(zip(tape.gradient(loss, [scale]), [scale]))
    """, "guess.numpy()", None),
    ("numpy-cuts-gradient", """
        import math
        rate = tf.Variable(2.0)
        with tf.GradientTape() as tape:
            loss = rate * math.exp(-rate)
        tape.gradient(loss, rate)
    """, "math.exp", ("math.exp", "tf.exp")),
    ("loss-broadcast", LOOP.format("", "", RUN + "[:, 0]"), "guess - wanted", ("[:, 0]", "")),
    ("dropout-inactive", LOOP.format("layers.Dropout(0.5)", "", RUN), "model(x)", ("(x)", "(x, training=True)")),
    ("dropout-inactive", """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.drop, self.out = layers.Dropout(0.5), layers.Dense(1)
            def call(self, x):
                return self.out(self.drop(x))
        fit(Net())
    """, "self.drop(x)", ("(self, x)", "(self, x, training=False)")),
    ("layer-created-in-function", NEW_LAYER + LOOP.format("New()", "", RUN), "Dense(3)(x)", None),
    ("numpy-cuts-gradient", """
        import math
        w = tf.Variable(2.0)
        with tf.GradientTape() as tape:
            bend = math.exp(w)
            loss = w * bend
        tape.gradient(loss, w)
    """, "math.exp", ("math.exp", "tf.exp")),
    ("half-precision-underflow", """
        w = tf.Variable([1.0])
        with tf.GradientTape() as tape:
            loss = tf.cast(tf.cast(w, tf.float16) * 2, tf.float32) * 1e-9
        tape.gradient(loss, w)
    """, "tape.gradient", ("1e-9", "1e-3")),
    ("training-diverges", """
        rule = keras.optimizers.SGD(5.0)
        fit(small(), x * 30, y, optimizer=rule, epochs=9)
    """, "optimizers.SGD(5.0)", ("5.0", "1e-6")),
    ("nan-in-data", "x[33, 1] = np.nan\nfit(small())", "", ("np.nan", "0")),
    ("variable-not-tracked", """
        class Gain(layers.Layer):
            def build(self, shape):
                self.gain = tf.Variable(1.0)
            def call(self, x):
                return x * self.gain
        fit(small(Gain()))
    """, "tf.Variable", ("(1.0)", "(1.0, trainable=False)")),
    ("source-not-used", """
        class Two(keras.Model):
            def __init__(self):
                super().__init__()
                self.first, self.second = layers.Dense(4), layers.Dense(1)
            def call(self, x):
                hidden = self.first(x)
                return self.second(x)
        fit(Two())
    """, "self.first(x)", None),
    ("key-never-changes", """
        def jitter(x, y):
            return x + tf.random.stateless_normal([4], (1, 2)), y
        list(data.map(jitter))
    """, "stateless_normal", ("(1, 2)", "tf.random.uniform([2], 0, 99, tf.int32)")),
    ("key-never-changes", """
        seeds = keras.random.SeedGenerator(3)
        fit(small(layers.Lambda(lambda x: x + keras.random.normal([3], seed=3), (3,))))
    """, "seed=3", ("seed=3", "seed=seeds")),
    ("split-after-reshuffle", """
        mixed = data.shuffle(40).batch(8)
        train, test = mixed.take(4), mixed.skip(4)
        fit(small(), train)
    """, "shuffle", ("(40)", "(40, reshuffle_each_iteration=False)")),
    ("predictions-reshuffled", """
        test = data.shuffle(40).batch(8)
        guesses = small().predict(test, verbose=0)
        wanted = np.concatenate([y for _, y in test])
    """, "shuffle", (".shuffle(40)", "")),
    ("trainable-changed-after-tracing", """
        model = small()
        model.layers[0].trainable = False
        class Thaw(keras.callbacks.Callback):
            def on_epoch_end(self, *_):
                self.model.layers[0].trainable = True
        model.compile("adam", "mse")
        model.fit(x, y, batch_size=8, epochs=2, verbose=0, callbacks=[Thaw()])
    """, "= True", None),
    ("frozen-python-state", """
        class Falling(keras.optimizers.schedules.LearningRateSchedule):
            def __init__(self):
                self.seen = 0
            def __call__(self, step):
                self.seen += 1
                return 0.1 / self.seen
        fit(small(), optimizer=keras.optimizers.SGD(Falling()))
    """, "self.seen", None),
    ("variable-created-in-function", """
        def loss(wanted, guess):
            weight = keras.Variable(2.0)
            return weight * (wanted - guess) ** 2
        model = small()
        model.compile("sgd", loss)
        model.fit(x, y, verbose=0)
    """, "keras.Variable", None),
    ("config-drops-argument", """
        class Gain(layers.Layer):
            def __init__(self, gain=1.0, **more):
                super().__init__(**more)
                self.factor = gain
            def call(self, x):
                return x * self.factor
            def get_config(self):
                return {**super().get_config()}
        model = small(Gain(2.0))
        model.predict(x, verbose=0)
        model.save("m.keras")
    """, "def get_config", ("config()}", "config(), 'gain': self.factor}")),
    ("frozen-python-state", """
        draw = tf.function(lambda: tf.random.normal([2]))
        for seed in range(3):
            tf.random.set_seed(seed)
            draw()
    """, "random.normal", ("set_seed(seed)", "set_seed(1)")),
    ("mixed-precision-dtype", """
        def bend(x):
            return x * tf.sigmoid(2.0)
        fit(small(layers.Dense(3, bend, dtype="mixed_float16")))
    """, "tf.sigmoid", None),
    ("python-list-in-graph-loop", """
        w = tf.Variable(1.0)
        @tf.function
        def total(start):
            parts = []
            for _ in tf.range(3):
                parts.append(w * start)
            return tf.add_n(parts)
        with tf.GradientTape() as tape:
            loss = total(tf.constant(2.0))
    """, "append", ("tf.range", "range")),
    ("check-numerics-under-xla", """
        tf.debugging.enable_check_numerics()
        try:
            tf.function(lambda x: tf.sqrt(x * x), jit_compile=True)(x)
        finally:
            tf.debugging.disable_check_numerics()
    """, "enable_check", None),
    ("dataset-as-tensor", "data.apply(lambda x: tf.expand_dims(x, -1))", "apply", None),
    ("input-ran-out", """
        model = small()
        model.compile("sgd", "mse")
        model.fit(data.batch(8), steps_per_epoch=9, epochs=2, verbose=0)
    """, "steps_per_epoch", ("(8)", "(8).repeat()")),
    ("image-and-mask-moved-apart", """
        def flip(image, mask):
            image = tf.image.random_flip_left_right(image)
            mask = tf.image.random_flip_left_right(mask)
            return image, mask
        list(tf.data.Dataset.from_tensors((x[..., None], x[..., None])).map(flip))
    """, "(mask)", None),
    ("variable-as-bool", """
        class Shift(layers.Layer):
            def build(self, shape):
                self.bias = self.add_weight(())
            def call(self, x):
                return x + self.bias if self.bias else x
        small(Shift())
    """, "if self.bias", None),
    ("constant-of-tensor", "w = keras.Variable(1.0)\ntf.function(lambda: tf.constant(w))()", "tf.constant", None),
    ("symbolic-add-loss", "i = keras.Input((4,))\nkeras.Model(i, i * 2).add_loss(i)", "add_loss", None),
    ("no-variables-to-train", "keras.optimizers.SGD().apply_gradients(zip([], []))", "apply_", None),
    ("argument-must-be-keyword", "layers.Dropout(0.5)(x, True)", "True", None),
    ("generator-signature-mismatch", """
        made = tf.data.Dataset.from_generator(lambda: iter(x), output_signature=tf.TensorSpec([5]))
        list(made)
    """, "output_signature", None),
    ("callback-returns-other-dtype", """
        made = data.map(lambda x, y: tf.numpy_function(np.float64, [x], tf.float32))
        list(made)
    """, "numpy_function", None),
    ("batch-of-unequal-shapes", "made = tf.data.Dataset.range(4).map(tf.range).batch(2)\nlist(made)", ".batch", None),
    ("map-arguments", "data.map(lambda x: x)", "map", None),
    ("dataset-not-batched", "fit(small(), data)", "fit", None),
    ("saved-model-is-not-keras", 'small().export("out")\ntf.saved_model.load("out").predict(x)', "predict", None),
    ("signature-not-exportable", 'tf.saved_model.save(tf.Module(), "out", tf.function(lambda x: x))', "save", None),
    ("model-not-built", 'keras.Sequential([layers.Dense(1)]).export("out")', "export", None),
    ("lambda-loses-globals", """
        small(layers.Lambda(lambda x: tf.square(x), (3,))).save("m.keras")
        keras.models.load_model("m.keras", safe_mode=False).predict(x, verbose=0)
    """, "Lambda", None),
    ("no-targets", "fit(small(), tf.data.Dataset.from_tensor_slices(x).batch(8))", "fit", None),
    ("targets-do-not-fit-loss", 'classify("softmax", "categorical_crossentropy")', "crossentropy", None),
    ("inputs-do-not-fit-model", "fit(small(), data.map(lambda x, y: (x, x, y, y)).batch(8))", "fit", None),
    ("generator-yields-lists", """
        def batches():
            for _ in range(2):
                yield [x, x], y
        fit(small(), batches())
    """, "yield", None),
    ("step-unpacks-batch", OWN_STEP.format("x, y, weights = data", "{}"), "= data", None),
    ("step-returns-no-logs", OWN_STEP.format("x, y = data", "tf.reduce_sum(self(x))"), "def train_step", None),
    ("call-not-defined", "class Net(keras.Model):\n    pass\nfit(Net())", "class Net", None),
    ("super-init-missing", "class Net(layers.Layer):\n    def __init__(self):\n        pass\nNet()(x)", "__init__", None),
    ("state-made-in-call", NEW_LAYER.replace("layers.Dense(3)(x)", "self.add_weight(shape=())") + "fit(small(New()))", "add_weight", None),
    ("no-loss-compiled", "small().fit(x, y)", "fit", None),
    ("keras-2-name-removed", "keras.metrics.Mean().reset_states()", "reset_states", None),
    ("schedule-not-settable", """
        rule = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 9))
        halve = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        fit(small(), optimizer=rule, callbacks=[halve])
    """, "LearningRateScheduler", None),
    ("graph-disconnected", "a, b = keras.Input((4,)), keras.Input((4,))\nkeras.Model(a, a + b)(x)", "Model", None),
    ("dataset-length-unknown", "len(data.repeat())", "len", None),
    ("array-not-numeric", "fit(small(), x.astype(object), y)", "fit", None),
    ("made-outside-strategy-scope", 'model = small()\nwith tf.distribute.MirroredStrategy(["CPU"]).scope():\n    fit(model)', "fit", None),
    ("keras-variable-passed-to-function", """
        @tf.function
        def scale(x, by):
            return x * by
        class Gain(layers.Layer):
            def build(self, shape):
                self.gain = self.add_weight(shape=(3,))
            def call(self, x):
                return scale(x, self.gain)
        fit(small(Gain()))
    """, "scale(x, self.gain)", None),
    ("no-serving-signature", MODULE.format("@tf.function", "module.double(x)") + 'loaded.signatures["serving_default"]', "save(", None),
    ("function-not-saved", MODULE.format("", "") + "loaded.double(x)", "def double", None),
    ("nothing-to-serve", MODULE.format("@tf.function", "tf.function(lambda: y + 1)()"), "save(", ("tf.function(lambda: y + 1)()", "module.double(x)")),
    ("op-not-in-tflite", """
        volume = tf.function(tf.linalg.det).get_concrete_function(tf.eye(3))
        tf.lite.TFLiteConverter.from_concrete_functions([volume], tf.Module()).convert()
    """, "convert", None),
    ("checkpoint-matches-nothing", """
        model = small()
        path = tf.train.Checkpoint(net=model).save("weights")
        tf.train.Checkpoint(other=model).restore(path).expect_partial()
        fit(model)
    """, "restore", ("other=", "net=")),
    ("epoch-without-steps", "fit(small(), data.batch(64, drop_remainder=True))", "fit", ("64", "8")),
    ("monitor-not-logged", 'stop = keras.callbacks.EarlyStopping(monitor="val_loss")\nfit(small(), callbacks=[stop])', "monitor", ("val_loss", "loss")),
    ("metric-averaged-by-batch", """
        def misses(wanted, guess):
            return tf.reduce_sum(tf.abs(1 - guess))
        classify("softmax", metrics=[misses])
    """, "def misses", ("reduce_sum", "reduce_mean")),
    ("metric-never-reset", """
        class Net(keras.Sequential):
            @property
            def metrics(self):
                return []
            def train_step(self, data):
                return {"size": self.size(data[0])}
        model = Net()
        model.size = keras.metrics.Mean()
        fit(model)
    """, "def metrics", ("return []", "return [self.size]")),
    ("metric-never-reset", """
        mean = keras.metrics.Mean()
        for epoch in range(2):
            pass
            tf.function(lambda: mean(x))()
            print(mean.result())
    """, "mean.result()", ("pass", "mean.reset_state()")),
    ("accuracy-of-wrong-kind", 'classify("softmax", metrics=[keras.metrics.CategoricalAccuracy()])', "Accuracy", ("Categ", "SparseCateg")),
    ("validation-split-of-sorted-data", 'classes.sort()\nclassify("softmax", validation_split=0.2)', "fit", ("classes.sort()", "")),
    ("logits-taken-for-probabilities", "loss = keras.losses.SparseCategoricalCrossentropy()\nclassify(None, loss)", "rossentropy", ("entropy()", "entropy(True)")),
    ("softmax-twice", """
        def loss(wanted, guess):
            return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(wanted, "int32"), guess)
        classify("softmax", loss)
    """, "with_logits", ('"softmax"', "None")),
    ("inputs-and-labels-shuffled-apart", """
        rows = tf.data.Dataset.from_tensor_slices(x).shuffle(40, seed=1)
        labels = tf.data.Dataset.from_tensor_slices(y).shuffle(40, seed=2)
        fit(small(), tf.data.Dataset.zip(rows, labels).batch(8))
    """, "seed=1", ("seed=2", "seed=1")),
    ("split-after-reshuffle", """
        mixed = data.shuffle(40).enumerate()
        train = mixed.filter(lambda at, _: at % 5 > 0)
        test = mixed.filter(lambda at, _: at % 5 == 0)
    """, "shuffle", ("(40)", "(40, reshuffle_each_iteration=False)")),
    ("split-after-reshuffle", """
        mixed = data.map(lambda x, y: x).shuffle(40)
        train, test = mixed.shard(2, 0), mixed.shard(2, 1)
    """, "shuffle", (".shuffle(40)", "")),
    ("predictions-reshuffled", """
        mixed = data.shuffle(40).batch(8)
        guess = small().predict(mixed, verbose=0)
        print(np.mean((guess > 0) == (y > 0)))
    """, "shuffle", (".shuffle(40)", "")),
    ("dataset-result-discarded", "data.shuffle(40)\nfit(small(), data.batch(8))", "shuffle", ("data.shuffle", "data = data.shuffle")),
    ("closure-over-loop-variable", """
        rows, columns = keras.Input((4,)), []
        for at in range(4):
            columns.append(layers.Lambda(lambda x: x[:, at])(rows))
        keras.Model(rows, columns).predict(x, verbose=0)
    """, "Lambda", ("lambda x:", "lambda x, at=at:")),
    ("optimizer-made-each-step", """
        w, rule = tf.Variable(1.0), None
        for _ in range(5):
            with tf.GradientTape() as tape:
                loss = w * w
            rule = keras.optimizers.Adam()
            rule.apply_gradients([(tape.gradient(loss, w), w)])
    """, "Adam()", ("rule = keras", "rule = rule or keras")),
    ("variable-not-tracked", """
        class Gain(layers.Layer):
            def build(self, shape):
                self.gain = tf.Variable(1.0)
            def call(self, x):
                return x * self.gain
    """.replace("\n        ", "\n") + LOOP.format("Gain()", "", RUN), "tf.Variable", ("tf.Var", "keras.Var")),
    ("loss-broadcast", LOOP.format("", "", "guess, wanted = model(x) * y[:, 0], 0"), "model(x) *", ("[:, 0]", "")),
    ("model-made-each-call", """
        def load():
            keras.utils.set_random_seed(0)
            return small()
        for row in x[:5]:
            load().predict(row[None], verbose=0)
    """, "predict", ("keras.utils.set_random_seed(0)", "pass")),
    ("compiled-at-each-step", """
        model = small()
        model.compile("sgd", "mse")
        for _ in range(5):
            model.compile(loss="mse")
            model.train_on_batch(x, y)
    """, 'compile(loss="mse")', ('compile(loss="mse")', "reset_metrics()")),
    ("generator-used-up", """
        def rows():
            yield from x[:3]
        opened = rows()
        stream = tf.data.Dataset.from_generator(lambda: opened, output_signature=tf.TensorSpec([4]))
        shift = tf.function(lambda row: row + 1)
        for _ in range(2):
            for row in stream:
                shift(row)
    """, "from_generator", ("lambda: opened", "rows")),
    ("frozen-python-random", """
        rng = np.random.default_rng(0)
        def loss(wanted, guess):
            rare = rng.random() < 0.001
            return (wanted - guess) ** 2 * (2.0 if rare else 1.0)
        model = small()
        model.compile("sgd", loss)
        model.fit(x, y, verbose=0)
    """, "rng.random", ("rng.random() < 0.001", "False")),
    ("frozen-python-state", """
        def scale(x):
            return x * x
        class Table:
            def __init__(self):
                self.x = tf.constant([1.0])
            def grow(self):
                self.x = tf.concat([self.x, self.x], 0)
            @tf.function
            def total(self, by):
                return by * tf.reduce_sum(scale(self.x))
        table = Table()
        for _ in range(3):
            table.total(tf.constant(1.0))
            table.grow()
    """, "scale(self.x)", ("table.grow()", "pass")),
    ("tensor-leaked", """
        class Kept(keras.metrics.Metric):
            def __init__(self):
                super().__init__()
                self.errors = []
            def update_state(self, wanted, guess, sample_weight=None):
                self.errors.append(tf.abs(wanted - guess))
            def result(self):
                return tf.reduce_mean(tf.concat(self.errors, 0))
        model = small()
        model.compile("sgd", "mse", metrics=[Kept()])
        model.fit(x, y, verbose=0)
    """, "self.errors", None),
    ("variable-rebound", """
        share = keras.Variable(1.0, trainable=False)
        class Fade(keras.callbacks.Callback):
            def __init__(self, share):
                self.share = share
            def on_epoch_end(self, epoch, logs=None):
                self.share = (self.share * 0.5)
        model = small()
        model.compile("sgd", lambda wanted, guess: share * (wanted - guess) ** 2)
        model.fit(x, y, epochs=2, verbose=0, callbacks=[Fade(share)])
    """, "self.share * 0.5", ("self.share = (", "self.share.assign(")),
    ("function-saved-alone", """
        double = tf.function(lambda x: 2 * x)
        tf.saved_model.save(double, "out", signatures=double.get_concrete_function(x))
    """, "saved_model.save", None),
    ("regularizer-set-too-late", """
        model = small()
        model.layers[0].kernel_regularizer = keras.regularizers.L2()
        fit(model)
    """, "kernel_regularizer", ("kernel_regularizer", "kernel.regularizer")),
    ("config-does-not-rebuild", """
        class Twice(layers.Layer):
            def __init__(self):
                super().__init__()
            def call(self, x):
                return 2 * x
            def get_config(self):
                return super().get_config()
        small(Twice()).save("m.keras")
        keras.models.load_model("m.keras", custom_objects={"Twice": Twice})
    """, "def __init__", None),
    ("no-saved-trace", MODULE.format("@tf.function", "module.double(x)") + "loaded.double(y)", "def double", None),
    ("optimizer-unknown-variable", """
        rule, first, second = keras.optimizers.Adam(), small(), small()
        first.compile(rule, "mse")
        second.compile(rule, "mse")
        first.train_on_batch(x, y)
        second.train_on_batch(x, y)
    """, "second.compile", None),
]  # fmt: skip


@pytest.mark.parametrize(("fault", "program", "line", "edit"), KINDS, ids=[k[0] for k in KINDS])
@pytest.mark.sweep
def test_kind(watch, blamed, fault, program, line, edit):
    program = textwrap.dedent(program)
    report = watch(PREPARED + program)
    if fault == "graph-disconnected" and re.search(r"KeyError: \d+$", report.findings[0].observed):
        fault = "unknown"  # Keras 3.13 says no more than the id of a tensor
    assert [each for each, _ in blamed(report)[:1]] == [fault], str(report)
    assert line in blamed(report)[0][1], str(report)
    if edit:
        mended = watch(PREPARED + program.replace(*edit))
        assert mended.ok, str(mended)
