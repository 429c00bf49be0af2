"""Each kind of fault that takes a whole run to show, beside a healthy program much like it."""

import re

import pytest


def test_trainable_switched_after_compiling(watch, blamed):
    program = """
        model = small()
        model.compile("sgd", "mse")
        model.fit(x, y, batch_size=8, verbose=0)
        model.layers[0].trainable = False
        {}
        model.fit(x, y, batch_size=8, verbose=0)
    """
    report = watch(program.format(""))
    line = "model.layers[0].trainable = False"
    assert blamed(report) == [("trainable-changed-after-tracing", line)]
    assert "at step 6" in report.findings[0].observed
    assert watch(program.format('model.compile("sgd", "mse")')).ok


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_an_attribute_that_a_callback_sets(watch, blamed, steps_per_execution):
    program = """
        class Scale(keras.layers.Layer):
            factor, epochs_seen = 1.0, 0
            def __init__(self):
                super().__init__()
                self.factor, self.epochs_seen = 1.0, 0
            def call(self, x):
                return x * self.factor
        scale = Scale()
        model = small(scale)
        model.compile("sgd", "mse", steps_per_execution={})
        setter = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(scale, "{}", 0.5))
        model.fit(x, y, batch_size=10, epochs=2, verbose=0, callbacks=[setter])
    """
    report = watch(program.format(steps_per_execution, "factor"))
    assert blamed(report) == [("frozen-python-state", "return x * self.factor")]
    assert "epoch 2" in report.findings[0].observed
    assert watch(program.format(steps_per_execution, "epochs_seen")).ok


def test_a_schedule_that_counts_in_python_and_runs_no_op(watch, blamed):
    report = watch("""
        class Falling(keras.optimizers.schedules.LearningRateSchedule):
            seen = 0
            def __call__(self, step):
                self.seen += 1
                return 0.1 / self.seen
        model = small()
        model.compile(keras.optimizers.SGD(Falling()), "mse")
        model.fit(x, y, batch_size=10, verbose=0)
    """)
    assert blamed(report) == [("frozen-python-state", "self.seen += 1")]


LOOPS = {
    "graph": "step = tf.function(step)",
    "xla": "step = tf.function(step, jit_compile=True)",
    "eager": "",
}


@pytest.mark.parametrize("mode", LOOPS)
def test_a_late_nan_is_replayed(watch, blamed, mode):
    report = watch(f"""
        w = tf.Variable(300.5)
        def step():
            with tf.GradientTape() as tape:
                shifted = tf.math.log(w)
                loss = shifted * 0 + w
            w.assign_sub(tape.gradient(loss, w))
            return loss
        {LOOPS[mode]}
        for _ in range(320):
            step()
    """)
    assert blamed(report) == [("log-of-zero", "shifted = tf.math.log(w)")]
    assert "at step 302" in report.findings[0].observed


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_a_nan_from_a_later_batch_of_fit_is_never_passed(watch, blamed, steps_per_execution):
    report = watch(f"""
        def loss(targets, predicted):
            return tf.square(tf.math.log(targets) - predicted)
        y = np.abs(y) + 1
        y[25] = -1
        model = small()
        model.compile("sgd", loss, steps_per_execution={steps_per_execution})
        model.fit(x, y, batch_size=10, shuffle=False, verbose=0)
    """)
    assert "NaN" in report.findings[0].observed
    if steps_per_execution == 1:
        assert "at step 3" in report.findings[0].observed
        assert "tf.math.log(targets)" in blamed(report)[0][1]


@pytest.mark.parametrize("bad", [403, 404, 405, 406])
def test_a_nan_gradient_is_placed_at_its_step_wherever_the_last_save_fell(watch, blamed, bad):
    report = watch(f"""
        w = tf.Variable(1.0)
        @tf.function
        def step(scale):
            with tf.GradientTape() as tape:
                loss = tf.sqrt(w * scale)
            w.assign_sub(1e-4 * tape.gradient(loss, w))
            return loss
        for number in range(1, 412):
            step(tf.constant(float(number != {bad})))
    """)
    assert blamed(report) == [("sqrt-at-zero", "loss = tf.sqrt(w * scale)")]
    assert f"at step {bad}," in report.findings[0].observed


def test_a_nan_gradient_inside_fit(watch, blamed):
    report = watch("""
        def distance(wanted, got):
            return tf.sqrt(tf.square(wanted - got))
        x[24], y[24] = 0, 0
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False)])
        model.compile("sgd", distance)
        model.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    """)
    assert blamed(report) == [("sqrt-at-zero", "return tf.sqrt(tf.square(wanted - got))")]
    assert "at step 4, epoch 1" in report.findings[0].observed


@pytest.mark.parametrize("eagerly", [False, True])
def test_weights_that_get_no_gradient(watch, blamed, eagerly):
    report = watch(f"""
        class Bins(keras.layers.Layer):
            def call(self, x):
                return tf.cast(tf.cast(x, tf.int32), tf.float32)
        model = small(Bins())
        model.compile("sgd", "mse", run_eagerly={eagerly})
        model.fit(x, y, verbose=0)
    """)
    assert blamed(report) == [
        ("integer-cuts-gradient", "return tf.cast(tf.cast(x, tf.int32), tf.float32)")
    ]


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_an_unscaled_loss_under_float16(watch, blamed, mode):
    program = f"""
        keras.mixed_precision.set_global_policy("mixed_float16")
        model = small()
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.cast(model(x), tf.float32) - y) ** 2)
                loss = SCALED
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        {LOOPS[mode]}
        for _ in range(3):
            step(x, y)
    """
    assert [fault for fault, _ in blamed(watch(program.replace("SCALED", "loss")))] == [
        "loss-not-scaled"
    ]
    assert watch(program.replace("SCALED", "optimizer.scale_loss(loss)")).ok


@pytest.mark.parametrize(
    ("options", "body", "arguments", "fault"),
    [
        ("", "x * n", "x, float(n)", "retrace-python-value"),
        ("", "x * 2", "x[:n], None", "retrace-shape"),
        ("jit_compile=True, reduce_retracing=True", "x * 2", "x[:n], None", "recompile-shape"),
        ("jit_compile=True", "tf.tile(x, [n, 1])", "x, tf.constant(n)", "recompile-value"),
        ("jit_compile=True", "x + tf.cast(n, tf.float32)", "x, tf.constant(n)", None),
        ("", "x * 2", "x[: 8 - n % 2], None", None),
    ],
)
def test_work_that_comes_again(watch, options, body, arguments, fault):
    report = watch(f"""
        @tf.function({options})
        def work(x, n):
            return {body}
        for n in range(1, 12):
            work({arguments})
    """)
    assert [each.id for each in report.findings] == [fault] * bool(fault), report
    assert all(re.search(r"took \d+\.\d s", each.observed) for each in report.findings)


def test_a_frozen_batch_norm_in_an_eager_loop(watch, blamed):
    program = """
        model = small(keras.layers.BatchNormalization())
        optimizer = keras.optimizers.SGD()
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x{}) - y) ** 2)
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    """
    line = "loss = tf.reduce_mean((model(x) - y) ** 2)"
    assert blamed(watch(program.format(""))) == [("batch-norm-frozen", line)]
    assert watch(program.format(", training=True")).ok


XLA_OBSTACLES = """
    class Odd(keras.layers.Layer):
        def call(self, x):
            noise = tf.numpy_function(np.sign, [tf.stop_gradient(x)], tf.float32)
            tf.print(tf.shape(x))
            return x + tf.reshape(noise, tf.shape(x))
        def compute_output_shape(self, shape):
            return shape
    def label(x, y):
        return x, tf.strings.to_number(tf.strings.as_string(y))
    model = small(Odd())
    model.compile("sgd", "mse")
    model.fit(tf.data.Dataset.from_tensor_slices((x, y)).map(label).batch(8), verbose=0)
"""


def test_xla_is_asked_only_on_request_and_never_of_a_pipeline(watch, blamed):
    assert watch(XLA_OBSTACLES).ok
    found = {fault for fault, _ in blamed(watch(XLA_OBSTACLES, xla=True))}
    assert found == {"python-callback", "print-under-xla"}


def test_nothing_is_differentiated_that_the_program_does_not(watch):
    report = watch("tf.function(lambda x: tf.sqrt(tf.round(x * 0)))(x)", xla=True)
    assert report.ok and report.watched[0]["outcomes"]["eager_grad"] == "n/a"


def test_an_error_that_the_program_handles_is_no_finding(watch):
    report = watch("""
        try:
            tf.function(lambda x: x.numpy())(x)
        except AttributeError:
            pass
    """)
    assert report.verdict == "incomplete" and "the program caught" in report.not_watched[0]


def test_the_error_of_a_late_batch(watch, blamed):
    report = watch("""
        class Fold(keras.layers.Layer):
            def call(self, x):
                return tf.reshape(x, [16, 3])
        model = small(Fold())
        model.compile("sgd", "mse")
        model.fit(x, y, batch_size=16, verbose=0)
    """)
    assert blamed(report) == [("batch-size-assumed", "return tf.reshape(x, [16, 3])")]
    assert "at step 3" in report.findings[0].observed


HEALTHY = {
    "a loaded model is still compiled": """
        model = small()
        model.compile("adam", "mse")
        model.save("m.keras")
        keras.models.load_model("m.keras").evaluate(x, y, verbose=0)
    """,
    "fine-tuning with batch norm held": """
        base, inputs = small(keras.layers.BatchNormalization()), keras.Input((4,))
        model = keras.Model(inputs, base(inputs, training=False))
        model.compile("adam", "mse")
        model.fit(x, y, verbose=0)
    """,
    "lookup tables": """
        words = keras.layers.TextVectorization(output_mode="count")
        texts = tf.data.Dataset.from_tensor_slices((["a b", "b c"], [0.0, 1.0])).batch(2)
        words.adapt(["a b c"])
        model = keras.Sequential([words, keras.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(texts, verbose=0)
        list(texts.map(lambda text, _: words(text)))
    """,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_is_watched_whole_and_clean(watch, name):
    report = watch(HEALTHY[name])
    assert report.ok and not report.not_watched, str(report)


def test_our_own_failure_does_not_reach_the_program(watch, monkeypatch):
    monkeypatch.setattr("graphclinic.engine.recorder._running", lambda: 1 / 0)
    report = watch("""
        w = tf.Variable(3.0)
        with tf.GradientTape() as tape:
            loss = w * w
        assert tape.gradient(loss, w) == 6
    """)
    assert not report.findings and "Graph Clinic itself failed" in report.notes[0]


def test_a_fit_under_a_strategy(watch):
    report = watch("""
        with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
            model = small()
            model.compile("adam", "mse")
        model.fit(x, y, epochs=2, verbose=0)
    """)
    assert report.ok and not report.not_watched and not report.notes, report
    assert report.watched[0]["outcomes"]["graph"] == "ok"


@pytest.mark.parametrize("metric", ["binary_crossentropy", "mae"])  # logged before and after "loss"
def test_a_late_nan_in_a_fit_is_not_traced_to_a_metric(watch, blamed, metric):
    report = watch(f"""
        class Odds(keras.layers.Layer):
            def call(self, logits):
                odds = tf.exp(logits)
                return odds / (1 + odds)
        dense = keras.layers.Dense(1, kernel_initializer="ones")
        model = keras.Sequential([keras.Input([1]), dense, Odds()])
        model.compile("sgd", "mse", metrics=["{metric}"])
        x = np.float32([[1], [2], [200], [1]])
        model.fit(x, np.ones_like(x), batch_size=1, shuffle=False, verbose=0)
    """)
    assert blamed(report) == [("exp-overflow", "odds = tf.exp(logits)")]
    assert "at step 3" in report.findings[0].observed
