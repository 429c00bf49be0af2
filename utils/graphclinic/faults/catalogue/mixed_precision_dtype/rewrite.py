from graphclinic.faults.catalogue.dtype_mismatch.rewrite import cast_to_common_dtype

REWRITES = [cast_to_common_dtype]
