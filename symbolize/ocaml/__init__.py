"""What the OCaml compiler leaves in an image: the frame table and mangled symbols."""
