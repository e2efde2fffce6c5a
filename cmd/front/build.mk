all: $(BUILD)/libexec/runtier/runtier-front

$(BUILD)/plain/cmd/front/answer.o: docs/openapi.json

$(BUILD)/libexec/runtier/runtier-front: $(call program,front,server seccomp runtime)
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -lmicrohttpd -o $@
