EGRESS_SOURCES := $(wildcard cmd/broker/*.c cmd/broker/*/*.c runtime/base/*.c runtime/egress/*.c) runtime/secrets/mask.c \
	runtime/wire/tunnel.c runtime/policy/destination.c runtime/policy/egress_settings.c seccomp/networked.c \
	runtime/policy/route_rules.c runtime/result/connection_log.c

all: $(BUILD)/libexec/runtier/runtier-egress

$(BUILD)/libexec/runtier/runtier-egress: $(call objects,plain,$(EGRESS_SOURCES))
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -lcurl -lz -lbrotlidec -lzstd -o $@
