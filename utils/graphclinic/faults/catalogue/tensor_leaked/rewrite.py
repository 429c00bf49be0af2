from graphclinic.faults.catalogue.frozen_python_state.rewrite import tensor_to_variable

REWRITES = [tensor_to_variable]
