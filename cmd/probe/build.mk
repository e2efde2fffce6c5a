all: $(BUILD)/libexec/runtier/runtier-probe

# Static, so that it runs in any image, and stripped, since it has to fit a role's `disk`.
$(BUILD)/libexec/runtier/runtier-probe: $(call program,probe,runtime)
	@mkdir -p $(@D)
	$(CC) -static-pie -s $(LINKING) $(LDFLAGS) $^ -o $@
