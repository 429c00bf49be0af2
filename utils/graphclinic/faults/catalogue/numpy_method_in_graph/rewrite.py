from graphclinic.faults.catalogue.symbolic_tensor_to_numpy.rewrite import numpy_to_op

REWRITES = [numpy_to_op]
