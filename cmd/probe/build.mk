PROBE_SOURCES := $(wildcard cmd/probe/*.c) runtime/wire/frame.c \
	$(patsubst %,runtime/base/%.c,buffer clock error files memory mount_table names path sockets text)

all: $(BUILD)/libexec/runtier/runtier-probe

# Static, so that it runs in any image, and stripped, since it has to fit a role's `disk`.
$(BUILD)/libexec/runtier/runtier-probe: $(call objects,plain,$(PROBE_SOURCES))
	@mkdir -p $(@D)
	$(CC) -static-pie -s $(LINKING) $(LDFLAGS) $^ -o $@
