"""Real Xen under QEMU's software emulation. docs/lab.md is the manual."""
