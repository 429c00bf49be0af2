# %% [markdown]
# A function works. You add `@tf.function` to make it fast, and it fails with a message about
# something you never wrote. Or you add `jit_compile=True`, nothing fails, and the numbers change.
#
# Both have one explanation: TensorFlow has three ways to run your code, and they keep different
# rules. This lesson shows the three, and the tools that every later lesson uses. Run each cell with
# **Shift+Enter**. Where you are asked to predict, do so before you open the answer.

# %% tags=["parameters"]
device = "cpu"

# %%
import graphclinic

graphclinic.setup(device)


import timeit

import keras
import numpy as np
import tensorflow as tf
from IPython.display import display

from graphclinic import diagnose, expect_error, stages
from graphclinic.notebook import COLOURS, digits, figure, prove_close, show, try_it

# %% [markdown]
# `setup` loads TensorFlow and hides its log, **warnings included**, so at home you will see more
# than here. Three of those warnings are worth reading, and lessons 6 and 7 bring them back.
#
# ## Eager: Python is in charge
#
# Our data are handwritten digits from the UCI collection, 8 × 8 pixels each, with ink from 0 to 1.
# Some writers press harder than others, so we scale each image to the same average ink.
#
# Called plainly, a function runs **eagerly**. Python goes through it line by line, and each
# TensorFlow operation, or **op**, computes its result at once.

# %%
images = tf.constant(digits().train_images[:6, :, :, 0])


def even_out(image):
    print("Python sees:", type(image).__name__, image.shape)
    return image / tf.reduce_mean(image)


eager_results = [even_out(image) for image in images[:3]]

# %% [markdown]
# Three calls, three lines of output. Each time, `image` was a tensor with numbers in it.
#
# ## Graph: Python runs once
#
# Now the same function inside `tf.function`, and the same three calls.
#
# **Predict:** how many lines are printed?
#
# <details><summary>Answer</summary>
#
# One. Python runs the function only to find out which ops it asks for.
#
# </details>

# %%
as_graph = tf.function(even_out)
graph_results = [as_graph(image) for image in images[:3]]

assert as_graph.experimental_get_tracing_count() == 1
prove_close("the graph agrees with eager", graph_results, eager_results)

# %% [markdown]
# On the first call TensorFlow ran the function with a **symbolic tensor**: a stand-in that has a
# shape and a dtype, but no numbers. Ops on it compute nothing, and are written down. That run is
# called **tracing**, and the record that it leaves is the **graph**. All three results came from
# the graph, without your Python.
#
# `prove_close` is this course's way of comparing two results. It raises unless they have the same
# shape, are finite and agree.
#
# **Whatever is not a TensorFlow op happens while tracing, and never again.** Lesson 7 is about the
# consequences, and here is the first.
#
# **Try it.** This should dim an image by a new amount on every call. Run the cell for its verdict.
# Then draw the number with an op, `tf.random.uniform([])`, and run it again.


# %% tags=["try-it"]
@tf.function
def dim(image):
    return image * np.random.rand()


with try_it("dim draws a new number on every call"):
    inks = {float(tf.reduce_sum(dim(images[0]))) for _ in range(5)}
    assert len(inks) > 1, "Five calls gave one result. The graph holds the number as a constant."


# %% tags=["answer"]
@tf.function
def dim(image):
    return image * tf.random.uniform([])  # an op, so it is in the graph and runs with it


# %% [markdown]
# `stages` shows what becomes of a function. Give it the function and its arguments. It works on a
# copy in another process, so the first call takes a few seconds longer.

# %%
view = stages(even_out, images[0], show=["python", "graph"])
display(view)
assert "RealDiv" in view.text("graph") and "Print" not in view.text("graph")

# %% [markdown]
# Each box is an op, with the dtype and shape of its result, and the line that made it.
# `Placeholder` is the argument. The line with the `print` has no colour, because it left no op.
#
# ### A trace has no numbers
#
# So code that asks for a tensor's value cannot be traced. `expect_error` lets us watch it fail and
# carry on. It shows TensorFlow's real error, shortened, and it complains if the block raises
# nothing or something else.


# %%
def even_out_with_numpy(image):
    return image / image.numpy().mean()


prove_close("eagerly it works", even_out_with_numpy(images[0]), eager_results[0])

with expect_error(AttributeError, match="numpy"):
    tf.function(even_out_with_numpy)(images[0])

# %% [markdown]
# While you hunt for such a fault, TensorFlow has a switch that makes every `tf.function` run
# eagerly, so that `print`, `.numpy()` and a debugger all see numbers. It mends nothing.

# %%
tf.config.run_functions_eagerly(True)
try:
    prove_close("with the switch on", tf.function(even_out_with_numpy)(images[0]), eager_results[0])
finally:
    tf.config.run_functions_eagerly(False)

# %% [markdown]
# What about `if`, which needs a value too? Before tracing, `tf.function` rewrites your source with
# **AutoGraph**. An `if` on a tensor becomes an op that holds both branches and chooses when the
# graph runs. A loop over a tensor becomes a loop op in the same way.


# %%
@tf.function
def invert_if_dark(image):
    if tf.reduce_mean(image) > 0.5:
        print("tracing the dark branch")
        image = 1.0 - image
    else:
        print("tracing the light branch")
    return image


prove_close("a light image is kept", invert_if_dark(images[0]), images[0])
prove_close("a dark image is inverted", invert_if_dark(1.0 - images[0]), images[0])

# %% [markdown]
# The first call traced both branches, though it needed one. The second needed no Python at all.
# Here is the rewritten source, as `tf.autograph.to_code` gives it, and the graph that it leaves.

# %%
view = stages(invert_if_dark, images[0], show=["python", "autograph", "graph"])
display(view)
assert "ag__.if_stmt" in view.text("autograph") and "if false" in view.text("graph")

# %% [markdown]
# You need not read all of AutoGraph's code. Find `if_body` and `else_body`: each branch has become
# a function, and `ag__.if_stmt` traces both. In the graph they are the two boxes inside one op.
#
# **Keras 3 is an exception.** It keeps AutoGraph out of a layer's `call`, even when that is traced,
# as it is in `fit`. There an `if` or a `for` on a tensor raises, and you write the op yourself:
# `tf.where`, `tf.cond` or `tf.while_loop`.


# %%
class InvertIfDark(keras.layers.Layer):
    def call(self, image):
        return 1.0 - image if tf.reduce_mean(image) > 0.5 else image


with expect_error(tf.errors.OperatorNotAllowedInGraphError, match="Python `bool`"):
    tf.function(InvertIfDark())(images[0])

# %% [markdown]
# **Try it.** Mend the layer. `tf.where(condition, a, b)` gives `a` where the condition holds, and
# `b` elsewhere.


# %% tags=["try-it"]
class Inverter(keras.layers.Layer):
    def call(self, image):
        is_dark = tf.reduce_mean(image) > 0.5
        return 1.0 - image if is_dark else image


with try_it("the layer inverts dark images only, in a graph"):
    inverter = tf.function(Inverter())
    for kind, given in [("light", images[0]), ("dark", 1.0 - images[0])]:
        assert tf.norm(inverter(given) - images[0]) < 1e-5, f"A {kind} image does not end up light."


# %% tags=["answer"]
class Inverter(keras.layers.Layer):
    def call(self, image):
        is_dark = tf.reduce_mean(image) > 0.5
        return tf.where(is_dark, 1.0 - image, image)


# %% [markdown]
# ### A trace may not know a shape
#
# Here is the case that we shall repair. We want the average darkness of a digit's strokes, leaving
# out the paper. So we keep the inked pixels, add them up and divide by their number.


# %%
def stroke_darkness(image):
    inked = tf.boolean_mask(image, image > 0)
    return tf.reduce_sum(inked) / inked.shape[0]


print(f"eager: {stroke_darkness(images[0]):.3f}")

with expect_error(ValueError, match="None values not supported"):
    tf.function(stroke_darkness)(images[0])

# %% [markdown]
# We wrote no `None`. To find it, print what the trace sees, and return what the running graph sees.


# %%
@tf.function
def count_inked(image):
    inked = tf.boolean_mask(image, image > 0)
    print("while tracing, inked.shape is", inked.shape)
    return tf.shape(inked)[0]


counts = [int(count_inked(image)) for image in images]
print("while running, tf.shape(inked)[0] is", counts)
assert len(set(counts)) > 1

# %% tags=["plot"]
fig, axes = figure(1, 6, size=(7, 1.8))
for ax, image, count in zip(axes, images, counts, strict=True):
    ax.imshow(image, cmap="gray_r", vmin=0, vmax=1)
    ax.set_title(f"{count} inked", fontsize=10)
    ax.axis("off")
fig.suptitle("One input shape, one graph, and a length that depends on the picture")
show(fig, alt="Six digits of 8 by 8 pixels, with different numbers of inked pixels.")

# %% [markdown]
# A tensor has two shapes.
#
# - The **static shape**, `x.shape`, is what is known while tracing. An unknown length is `None`.
# - The **dynamic shape**, `tf.shape(x)`, is an op. It gives the real lengths when the graph runs.
#
# One graph serves every 8 × 8 image, so it cannot know how many pixels are inked. Eagerly the two
# shapes are the same, which is why the mistake stayed hidden.
#
# ## XLA: the graph is compiled
#
# A graph still runs op by op, each with a ready-made routine called its **kernel**. With
# `jit_compile=True` the graph goes on to **XLA**, a compiler that turns the whole of it into one
# program for the shapes at hand. That is also how code reaches a TPU. XLA has its own version of
# each op that it supports, and may merge ops and reorder their arithmetic.
#
# Why take the trouble? For speed. This function raises an image's contrast, by pushing each pixel
# towards 0 or 1, ten times over. We time it on all 1,280 training digits.
#
# **Predict:** which of the three ways is the quickest on its first call, and which on later calls?
#
# <details><summary>Answer</summary>
#
# On the first call, eager: the others must trace, and XLA must also compile. On later calls eager
# is the slowest. Your times will differ from anyone else's, and so may the gap between the other two.
#
# </details>


# %%
def sharpen(ink, passes=10):
    for _ in range(passes):
        rise = 3.0 - 2.0 * ink
        ink = ink * ink * rise
    return ink


all_images = tf.constant(digits().train_images)
ways = {"eager": sharpen, "graph": tf.function(sharpen)}
ways["XLA"] = tf.function(sharpen, jit_compile=True)

first, later = {}, {}
for way, run in ways.items():
    # .numpy() waits for the result, which an accelerator may still be working on.
    seconds = timeit.repeat(lambda run=run: run(all_images).numpy(), number=1, repeat=50)
    first[way], later[way] = seconds[0], min(seconds[1:])
    print(f"{way:5}  first call {1e3 * first[way]:.0f} ms, then {1e3 * later[way]:.2f} ms", end="")
    print(f": {later['eager'] / later[way]:.1f}× as fast as eager")

prove_close("XLA agrees with eager", ways["XLA"](all_images), sharpen(all_images), 1e-3)
assert first["XLA"] > later["XLA"] and (later["XLA"] < later["eager"] or device != "cpu")

# %% [markdown]
# You pay once and gain on every call after that. A graph saves the trips through Python. To see
# what XLA saves, look at its program for a single pass.

# %%
view = stages(sharpen, all_images, passes=1, show=["python", "hlo", "optimized"])
display(view)
assert view.text("hlo").count("multiply(") == 3 and view.text("optimized").count("fusion(") == 1

# %% [markdown]
# The program is in XLA's own language, **HLO** (high-level operations). Each row names a result,
# gives its type, and says how it is made. `f32` is float32, as `s32` is int32 and `pred` is bool.
# The shape is part of every type, so this program is for 1,280 images and no other number.
#
# At first there are three multiplications and a subtraction, each with a whole array for its
# result. Afterwards they stand inside one **fusion**: a single pass over the pixels, with no arrays
# in between.
#
# Here is the whole way. Both slow steps are **cached**, each under a key of its own. Lesson 7 is
# about calls that keep missing those caches.

# %% tags=["plot"]
fig, ax = figure(size=(9, 2.9))
forms = ["your\nPython", "AutoGraph's\ncode", "graph", "HLO", "fused\nprogram"]
for x, (form, colour) in enumerate(
    zip(forms, ["muted"] * 2 + ["right"] + ["other"] * 2, strict=True)
):
    box = {"boxstyle": "round,pad=0.5", "fc": "white", "ec": COLOURS[colour], "lw": 2}
    ax.text(x, 0, form, ha="center", va="center", bbox=box)
for x, step in enumerate(["rewrite", "trace", "translate", "compile"]):
    ax.annotate("", (x + 0.7, 0), (x + 0.3, 0), arrowprops={"arrowstyle": "->"})
    ax.text(x + 0.5, 0.12, step, ha="center", style="italic")
caches = [
    (2, "right", "cache of traces\none graph for each set of shapes,\ndtypes and Python arguments"),
    (4, "other", "cache of programs\none for each graph and\nset of actual shapes"),
]
for x, colour, text in caches:
    box = {"boxstyle": "square,pad=0.5", "fc": COLOURS[colour], "alpha": 0.15, "lw": 0}
    link = {"arrowstyle": "<->", "shrinkB": 22, "color": COLOURS[colour]}
    ax.annotate(text, (x, 0), (x, -1.1), ha="center", va="center", bbox=box, arrowprops=link)
for x, way in [(0, "eager runs this"), (2, "tf.function runs this"), (4, "XLA runs this")]:
    ax.text(x, 0.55, way, ha="center", weight="bold")
ax.set(xlim=(-0.45, 4.55), ylim=(-1.55, 0.8))
ax.axis("off")
show(
    fig, alt="Python is rewritten, traced to a graph and compiled. Graphs and programs are cached."
)

# %% [markdown]
# XLA has rules that a graph does not have, and code that is a good graph can still fail to compile.
# Here we write a digit's ink out as text.


# %%
def ink_as_text(image):
    return tf.strings.as_string(tf.reduce_sum(image), precision=1)


print("as a graph:", tf.function(ink_as_text)(images[0]).numpy().decode())

with expect_error(tf.errors.InvalidArgumentError, match="AsString"):
    tf.function(ink_as_text, jit_compile=True)(images[0])

# %% [markdown]
# XLA has no version of that op. Lessons 1, 2 and 5 meet its other rules, and lesson 6 the places
# where it differs and nothing raises. So far:
#
# | | Eager | Graph | XLA |
# |---|---|---|---|
# | You write | `f(x)` | `tf.function(f)(x)` | `tf.function(f, jit_compile=True)(x)` |
# | Your Python runs | on every call | while tracing | while tracing |
# | It sees tensors as | numbers | shapes and dtypes | shapes and dtypes |
# | The work is done by | one kernel per op | one kernel per op | one compiled program |
#
# ## The gradient is a second program
#
# Training needs gradients. A `tf.GradientTape` records the ops of the **forward pass**, then goes
# through them backwards and runs a gradient op for each. Those are ops that you never wrote, and
# they can fail where the forward pass is fine. A tape follows trainable variables by itself; any
# other tensor must be watched.


# %%
def gradient_of(function):
    def gradient(image):
        with tf.GradientTape() as tape:
            tape.watch(image)
            value = function(image)
        return tape.gradient(value, image)

    return gradient


by_pixel = gradient_of(stroke_darkness)(images[0])
prove_close("an inked pixel's gradient is 1 / count", by_pixel, (images[0].numpy() > 0) / counts[0])

# %% [markdown]
# ## `diagnose`: all six at once
#
# Three ways to run, each for the value and for the gradient: six runs, any of which can raise or
# quietly disagree. `diagnose` makes them all, compares them, and names the line. Like `stages` it
# works in another process, so even a crash leaves this notebook alone.

# %%
report = diagnose(stroke_darkness, images[0])
display(report)
assert report.outcomes["eager"] == "ok" and report.outcomes["graph"] == "error"

# %% [markdown]
# Read the table from the left. The first column that fails tells you whose rule was broken: here
# the graph's, and XLA only inherits the failure.
#
# | Outcome | Meaning |
# |---|---|
# | `ok` | It ran, and agrees with the eager run up to rounding |
# | `error` | It raised, crashed, or is in a loop that cannot end |
# | `mismatch` | It ran, and gave a different answer |
# | `nonfinite` | There is a NaN or an infinity |
# | `none` | A gradient is `None` |
# | `not compared` | It ran, but a note says why its numbers could not be compared |
# | `no verdict` | It ran out of time, or `diagnose` itself failed |
# | `n/a` | The run does not apply, as when there is nothing to differentiate |
#
# ## Two fixes
#
# The quickest way to silence `None` is to divide by a number that the trace does know.
#
# **Predict:** will `diagnose` object?
#
# <details><summary>Answer</summary>
#
# No. All six runs agree with each other. They are all wrong in the same way.
#
# </details>


# %%
def silenced(image):
    inked = tf.boolean_mask(image, image > 0)
    return tf.reduce_sum(inked) / image.shape.num_elements()


report = diagnose(silenced, images[0])
display(report)
print(f"it gives {silenced(images[0]):.3f}, and the answer is {stroke_darkness(images[0]):.3f}")
assert report.ok and silenced(images[0]) < 0.8 * stroke_darkness(images[0])

# %% [markdown]
# That is the average over the paper too. `diagnose` can tell you that the runs agree, and not that
# they compute what you meant. **A fix is proven against something that you trust**, and here the
# eager original will do.
#
# The real fix counts with an op. It also has no tensor whose length depends on the picture, a habit
# that will serve in every lesson: keep the shape, and mask.


# %% tags=["tpu"] tpu_call="stroke_darkness_fixed(tf.ones((8, 8)))"
def stroke_darkness_fixed(image):
    inked = tf.cast(image > 0, image.dtype)
    return tf.reduce_sum(image * inked) / tf.reduce_sum(inked)


# %%
report = diagnose(stroke_darkness_fixed, images[0])
display(report)

value = tf.function(stroke_darkness_fixed, jit_compile=True)
gradient = tf.function(gradient_of(stroke_darkness_fixed), jit_compile=True)

prove_close("values", [value(x) for x in images], [stroke_darkness(x) for x in images])
prove_close(
    "gradients", [gradient(x) for x in images], [gradient_of(stroke_darkness)(x) for x in images]
)
assert report.ok

# %% [markdown]
# "For the given arguments" is meant literally. A blank image has no inked pixels, and 0 / 0 is NaN.
#
# **Try it.** Make a blank image give 0, and leave every other result as it is. `tf.maximum` helps.


# %% tags=["try-it"]
def darkness(image):
    inked = tf.cast(image > 0, image.dtype)
    return tf.reduce_sum(image * inked) / tf.reduce_sum(inked)


with try_it("darkness is right for a blank image too"):
    compiled, blank = tf.function(darkness, jit_compile=True), tf.zeros((8, 8))
    assert compiled(blank) == 0, f"A blank image gives {compiled(blank):g}."
    assert tf.norm(gradient_of(darkness)(blank)) == 0, "The value is 0, but its gradient is not."
    assert abs(compiled(images[0]) - stroke_darkness(images[0])) < 1e-5, "A digit's result changed."


# %% tags=["answer"]
def darkness(image):
    inked = tf.cast(image > 0, image.dtype)
    return tf.reduce_sum(image * inked) / tf.maximum(tf.reduce_sum(inked), 1.0)


# %% [markdown]
# ## Reading a chained traceback
#
# Outside this course, errors do not arrive shortened. TensorFlow often catches one exception and
# raises another, and Python then prints them all, oldest first.
#
# `graphclinic.replay` shows a recording of a real failure on the release that it was reported for.
# This one is lesson 1's. For now, look only at its structure.
#
# **Predict:** there are three errors. Which would you search the web for?

# %%
recording = graphclinic.replay("slice-gradient", show="error")
display(recording)
assert recording.broken.count("During handling of the above exception") == 2

# %% [markdown]
# <details><summary>Answer</summary>
#
# The last. The report that this case comes from put the first in its title, and so pointed at XLA,
# which the script never uses.
#
# </details>
#
# Read a chain in this order.
#
# 1. **Start at the bottom.** The last error is the one that nothing caught.
# 2. **Find your own line**, the last one in that traceback that is not in a library. Here it is
#    the call to `minimize`, which builds the gradient. So the forward pass is not the trouble.
# 3. **Then go up, with suspicion.** "During handling of the above exception" says only that the
#    next error happened while an earlier one was being dealt with. The earlier one may be routine.
#    "The direct cause of the following exception" is different: there, the earlier error matters.
#
# `graphclinic.explain` does this reading for you. Give it an exception or any pasted text. In your
# own notebook, run `%load_ext graphclinic` once, and known errors are explained as cells fail.

# %%
explanation = graphclinic.explain(recording.broken)
display(explanation)
assert explanation.findings[0].id == "int64-slice-index"

# %% [markdown]
# ## What to remember
#
# - Eagerly, Python runs on every call and sees numbers. In a graph it runs while tracing, and sees
#   shapes and dtypes, some of them incomplete.
# - XLA compiles the graph for fixed shapes, fuses its ops, and has rules of its own. `stages` shows
#   each step.
# - The gradient is a second program. Three ways to run make six things to check, and `diagnose`
#   checks them.
# - An error going away proves nothing. Compare values and gradients with something that you trust.
# - Read a chained traceback from the bottom.
#
# ## Check yourself

# %% [markdown] tags=["question"]
# A `tf.function` has a `print` in it. You call it 100 times, on float32 tensors of one shape. How
# many lines are printed?
#
# - [ ] 100 :: That is the eager answer. After the first call, the graph runs without your Python.
# - [x] One :: The `print` runs while tracing, and one trace serves all these calls.
# - [ ] None :: Tracing does run your Python, on symbolic tensors.

# %% [markdown] tags=["question"]
# Inside a `tf.function`, `kept = tf.boolean_mask(x, x > 0)`. Which gives the number of entries kept?
#
# - [ ] `kept.shape[0]` :: That is the static shape. The trace cannot know it, so it is `None`.
# - [ ] `kept.numpy().size` :: A symbolic tensor has no numbers, and no `numpy` method.
# - [x] `tf.shape(kept)[0]` :: The dynamic shape is an op, so it is worked out when the graph runs.

# %% [markdown] tags=["question"]
# You time one call of a new `jit_compile=True` function, and it is slower than eager. What follows?
#
# - [ ] XLA does not suit this function :: It may not, but this timing cannot tell you.
# - [x] Nothing yet :: The first call traces and compiles. Time the calls after it.
# - [ ] The function fell back to eager :: What XLA cannot compile raises, as `AsString` did.

# %% [markdown] tags=["question"]
# `diagnose` says `ok` six times. What do you know?
#
# - [x] The runs agree with each other, for these arguments :: Other inputs, and what you meant to
#   compute, need a proof of their own.
# - [ ] The function is right :: `silenced` got six of them, and averaged over the wrong pixels.
# - [ ] No input can give a NaN :: It tried only yours. Our fix passed, and gave NaN for a blank image.

# %% [markdown]
# ## Further reading
#
# - [Better performance with `tf.function`](https://www.tensorflow.org/guide/function), TensorFlow's
#   guide to tracing
# - [AutoGraph's reference on control flow](https://github.com/tensorflow/tensorflow/blob/master/tensorflow/python/autograph/g3doc/reference/control_flow.md)
# - [XLA's architecture](https://github.com/openxla/xla/blob/main/docs/architecture.md), on its aims
#   and on the steps of compiling
