all: $(BUILD)/libexec/runtier/runtier-connect

# A program of its own, so that a local job's start never pays for loading libcurl and TLS.
$(BUILD)/libexec/runtier/runtier-connect: $(call program,connect,runtime)
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -lcurl -o $@
