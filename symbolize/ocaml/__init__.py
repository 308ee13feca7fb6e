"""All that is known of OCaml and Lwt: the frame table, names, unwind corrections and roles."""
