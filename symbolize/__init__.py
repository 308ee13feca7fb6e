"""Turns an ELF into an unwind table and names, and registers plus memory into a stack.

Each line imports only from those above it:

    errors.py, files.py
    x86_64/, elf/, dwarf/       registers and instructions, and the file formats
    image.py                    a program as it is loaded
    unwind/, names/             the walker and the names, for any language
    ocaml/                      what one runtime adds to those two
    runtimes.py                 plugs the runtimes in
    lookup.py, lines.py         an address's function, and its source lines
    recover.py, match.py        an image from a guest's memory, and one checked against it
    address_space.py, module_map.py    modules at their load addresses
"""
