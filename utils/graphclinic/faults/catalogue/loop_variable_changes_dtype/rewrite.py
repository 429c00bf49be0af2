from graphclinic.faults.catalogue.integer_accumulator.rewrite import float_loop_start

REWRITES = [float_loop_start]
