"""DWARF's numbers for the registers. registers.pxd has them for compiled code."""

from enum import IntEnum

Register = IntEnum(
    "Register", "RAX RDX RCX RBX RSI RDI RBP RSP R8 R9 R10 R11 R12 R13 R14 R15 RIP", start=0
)
