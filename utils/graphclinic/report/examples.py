"""An entry's examples as whole scripts, which run them in the mode that shows the fault."""

from graphclinic.faults.entries import Fault

_MODE_PHRASES = {
    "eager": "when it is called directly",
    "graph": "as a graph, under tf.function",
    "xla": "under XLA, with jit_compile=True",
    "eager_grad": "in its gradient",
    "graph_grad": "in its gradient as a graph, under tf.function",
    "xla_grad": "in its gradient under XLA, with jit_compile=True",
}
_WRAPPERS = {"graph": "tf.function({})", "xla": "tf.function({}, jit_compile=True)"}
_LABELS = {"graph": "graph", "xla": "XLA"}
_WITH_GRADIENT = """\
def with_gradient(*args):
    sources = [x for x in args if tf.is_tensor(x) and x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        result = fn(*args)
    return {"value": result, "gradient": tape.gradient(result, sources)}
"""
_EACH_CALL = """\
for args in make_calls():
    start = time.perf_counter()
    wrapped(*args)
    took = time.perf_counter() - start
    print(f"traces so far: {wrapped.experimental_get_tracing_count()}, this call: {took:.4f} s")"""


def how_it_fails(fault: Fault) -> str:
    way = (
        "when it is compiled for a TPU" if fault.family == "tpu" else _MODE_PHRASES[fault.shown_in]
    )
    sentences = [f"The broken code goes wrong {way}."]
    if fault.family != "tpu" and fault.shown_in.startswith("xla"):
        sentences.append("We tested it on a CPU; XLA may behave differently on a GPU or a TPU.")
    if fault.caution:
        sentences.append(fault.caution)
    return " ".join(sentences)


def script(fault: Fault, example: str) -> str:
    """`example` is the fault's broken or its fixed module."""
    first_lines, last_lines = "", _calls(fault, example)
    if fault.family == "tpu":
        first_lines = "import graphclinic\n"
        last_lines = "print(graphclinic.tpu.compile(fn, *make_args()))"
    elif "time." in last_lines:
        first_lines = "import time\n\n"
    return f"{first_lines}{example.strip()}\n\n\n{last_lines}\n"


def _calls(fault: Fault, example: str) -> str:
    mode, _, gradient = fault.shown_in.partition("_")
    plain = "with_gradient" if gradient else "fn"
    lines = [_WITH_GRADIENT + "\n"] if gradient else []

    def shown(step: str) -> str:
        call = f"run({step})" if "\ndef run(" in example else f"{step}(*make_args())"
        return fault.printed.format(call=call)

    if mode == "eager":
        return "\n".join([*lines, f"print({shown(plain)})"])
    is_compiled = "jit_compile=True)\ndef fn(" in example and not gradient
    lines.append(f"wrapped = {plain if is_compiled else _WRAPPERS[mode].format(plain)}")
    if "\ndef make_calls(" in example:
        lines.append(_EACH_CALL)
    elif fault.symptom:  # a silent fault shows only beside the eager run, which may raise
        lines.append(f'print("{_LABELS[mode]}:", {shown("wrapped")})')
        lines.append(f'print("eager:", {shown(plain)})')
    else:
        lines.append(f"print({shown('wrapped')})")
    return "\n".join(lines)
