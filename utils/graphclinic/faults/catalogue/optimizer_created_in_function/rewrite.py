from graphclinic.faults.catalogue.layer_created_in_function.rewrite import create_once

REWRITES = [create_once]
