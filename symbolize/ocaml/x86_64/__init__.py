"""The x86-64 code that OCaml's compiler emits, and its assembly runtime."""
