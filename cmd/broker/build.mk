all: $(BUILD)/libexec/runtier/runtier-egress

$(BUILD)/libexec/runtier/runtier-egress: $(call program,broker,seccomp runtime)
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -lcurl -lz -lbrotlidec -lzstd -o $@
