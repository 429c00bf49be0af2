"""Sizes that are known only at run time."""

import libcst as cst

from graphclinic.faults.editing.site import Site, method_call

AT_RUN_TIME = "Read the size at run time, with tf.shape."


def tensor_of(site: Site, node: cst.CSTNode) -> cst.BaseExpression | None:
    """The `x` of `x.shape`, of `x.get_shape()`, and of either as a list."""
    if inner := method_call(node, ["as_list"]):
        return tensor_of(site, inner)
    if isinstance(node, cst.Attribute) and node.attr.value == "shape":
        return None if site.dotted(node) else node.value
    return method_call(node, ["get_shape"])
