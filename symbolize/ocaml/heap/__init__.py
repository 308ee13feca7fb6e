"""What holds the memory of an OCaml program, from a snapshot of it."""
