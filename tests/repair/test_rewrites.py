"""What the rewrites have in common. Each one's own cases are in its fault's cases.toml."""

from graphclinic.faults.editing.edits import Choice, proposals
from tests.faults.rewriting import HEADER, rewritten, site_in


def test_an_alias_is_used_and_a_missing_import_is_added():
    body = "def fn(x):\n\treturn numpy.sin(x)  #!\n"
    fault = "numpy-cuts-gradient"
    [(code, _)] = rewritten(f"import numpy, tensorflow as flow\n{body}", fault)
    assert code.endswith("\treturn flow.sin(x)  #!\n")
    [(code, _)] = rewritten(f'"""Waves."""\nimport numpy\ntf = 3\n{body}', fault)
    assert code.startswith('"""Waves."""\nimport numpy\nimport tensorflow as tf_2\ntf = 3\n')


def test_an_edit_that_would_lose_a_comment_is_dropped():
    source = "def fn(x):\n    return (  #!\n        x if x > 0  # as it is\n        else -x)\n"
    assert rewritten(HEADER + source, "branch-in-keras-call") == []


def test_the_comments_of_replaced_lines_are_kept():
    source = "def fn(x):\n    if x > 0:  #!\n        return x  # a\n    # b\n    return -x  # c\n"
    [(code, _)] = rewritten(HEADER + source, "branch-in-keras-call")
    cond = "return tf.cond(x > 0, lambda: x, lambda: -x)"
    assert code.endswith(f"    #!\n    # a\n    {cond}\n    # b\n    # c\n")


def test_a_variable_that_looks_like_a_weight_is_not_made_a_constant():
    source = "def fn(x):\n    w = tf.Variable(tf.random.normal([2]))  #!\n    return x * w\n"
    (choice,) = proposals(site_in(HEADER + source, "variable-created-in-function"))
    assert isinstance(choice, Choice)


def test_a_result_that_another_caller_takes_for_an_array_stays_one():
    source = HEADER + "def peak(x):\n    return tf.reduce_max(x).numpy()  #!\n"
    assert rewritten(source, "numpy-method-in-graph")
    assert not rewritten(source + "print(peak(1.0).item())\n", "numpy-method-in-graph")
