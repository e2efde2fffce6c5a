all: $(BUILD)/libexec/runtier/runtier-mcp

$(BUILD)/libexec/runtier/runtier-mcp: $(call objects,plain,$(wildcard cmd/mcp/*.c) $(LIBRARY_SOURCES))
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -o $@
