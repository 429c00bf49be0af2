from graphclinic.faults.catalogue.static_shape_is_none.rewrite import dynamic_shape

REWRITES = [dynamic_shape]
