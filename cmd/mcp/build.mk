all: $(BUILD)/libexec/runtier/runtier-mcp

$(BUILD)/libexec/runtier/runtier-mcp: $(call program,mcp,server seccomp runtime)
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -o $@
