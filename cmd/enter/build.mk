all: $(BUILD)/libexec/runtier/runtier-enter

# Static, so that it runs in any image.
$(BUILD)/libexec/runtier/runtier-enter: $(call program,enter,runtime)
	@mkdir -p $(@D)
	$(CC) -static-pie -s $(LINKING) $(LDFLAGS) $^ -o $@
