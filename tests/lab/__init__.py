"""Real Xen under QEMU's software emulation. docs/internals/lab.md is the manual."""
