# The image is committed, so that installing needs no compiler. A test checks that it is current.
OUTPUT = mirage-web.xen
SOURCES = boot.S runtime.c lwt.c server.c
COMPILE = -O2 -g -Wall -Werror -ffreestanding -fno-pie -fno-stack-protector -fcf-protection=none \
	-mgeneral-regs-only -mno-red-zone -fomit-frame-pointer -fno-optimize-sibling-calls \
	-ffile-prefix-map=$(CURDIR)=.
LINK = -nostdlib -static -Wl,--build-id=none,--no-eh-frame-hdr,-T,guest.ld

$(OUTPUT): $(SOURCES) guest.h guest.ld Makefile
	gcc $(COMPILE) $(LINK) $(SOURCES) -o $@
	chmod -x $@
