# make fuzz runs each target of targets.h under libFuzzer, for FUZZ_SECONDS; FUZZ names only some of them.
# make test-fuzz-inputs, part of make test, gives the targets what is in inputs/: the seeds, and each past finding.
FUZZ ?= $(notdir $(wildcard test/fuzz/inputs/*))
FUZZ_SECONDS ?= 120
FUZZ_SOURCES := $(wildcard test/fuzz/*.c cmd/broker/parsers/*.c) cmd/front/request_reader.c cmd/front/routes.c $(patsubst %,cmd/image/%.c,manifest source stream tree) \
	$(patsubst %,cmd/mcp/%.c,images rpc tools words)
FUZZ_LINKING = -DEXACT_ARENAS $(LANGUAGE) $(SANITIZERS) $^ $(LIBRARIES) -larchive -lz -o $@

$(BUILD)/fuzzed/%.o: %.c Makefile | $(MESSAGES).h
	@mkdir -p $(@D)
	clang $(LANGUAGE) $(SANITIZERS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(BUILD)/test/fuzzer: runtime/base/memory.c $(call objects,fuzzed,test/fuzz/main/libfuzzer.c $(FUZZ_SOURCES)) \
		$(call archives,fuzzed,$(LAYERS))
	@mkdir -p $(@D)
	clang -fsanitize=fuzzer $(FUZZ_LINKING)

$(BUILD)/test/replay: runtime/base/memory.c $(call objects,sanitized,test/fuzz/main/replay.c $(FUZZ_SOURCES)) \
		$(call archives,sanitized,$(LAYERS))
	@mkdir -p $(@D)
	$(CC) $(FUZZ_LINKING)

.PHONY: fuzz test-fuzz-inputs
fuzz:
	@packaging/install-deps fuzz
	@$(MAKE) -s -j$(JOBS) $(BUILD)/test/fuzzer
	$(AS_ROOT) test/fuzz/run $(BUILD) $(FUZZ_SECONDS) $(FUZZ)

test-fuzz-inputs: $(BUILD)/test/replay
	$(AS_ROOT) $< test/fuzz/inputs/*/* 2>$<.log || { tail -n 60 $<.log; exit 1; }
