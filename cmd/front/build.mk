all: $(BUILD)/libexec/runtier/runtier-front

$(BUILD)/plain/cmd/front/answer.o: docs/openapi.json

$(BUILD)/libexec/runtier/runtier-front: $(call objects,plain,$(wildcard cmd/front/*.c) $(LIBRARY_SOURCES))
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -lmicrohttpd -o $@
