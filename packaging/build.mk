# docs/install.md describes these.
PREFIX ?= /usr/local

.PHONY: install uninstall deb image node-image arm64

# With DESTDIR, whoever is making a package has seen to the dependencies.
install:
	@$(if $(DESTDIR),true,packaging/install-deps demo)
	@$(MAKE) -s -j$(JOBS) all
	packaging/install.py install "$(BUILD)" "$(PREFIX)" "$(DESTDIR)"

uninstall:
	packaging/install.py uninstall "$(BUILD)" "$(PREFIX)" "$(DESTDIR)"

deb:
	$(call prepare,deb,all)
	packaging/debian/make-deb "$(BUILD)"

image:
	$(call prepare,,all)
	packaging/make-image "$(BUILD)" "$(BUILD)/runtier-image.tar"

node-image:
	$(call prepare,demo test,all)
	packaging/make-image "$(BUILD)" "$(BUILD)/runtier-node-image.tar" --node

# Hidden, or the Makefile would take the cross build's dependency files for its own.
ARM64 := $(abspath $(BUILD))/.arm64
ARM64_CFLAGS ?= -O0

$(ARM64)/libraries: packaging/deps/build packaging/unpack-libraries
	packaging/unpack-libraries arm64 $@

arm64:
	@packaging/install-deps arm64
	@$(MAKE) -s $(ARM64)/libraries
	@$(MAKE) -s -j$(JOBS) all BUILD=$(BUILD)/.arm64 CC=aarch64-linux-gnu-gcc CFLAGS="$(ARM64_CFLAGS)" \
		CPPFLAGS="$(addprefix -idirafter $(ARM64)/libraries/usr/include,/ /aarch64-linux-gnu)" \
		LDFLAGS="-L$(ARM64)/libraries/usr/lib/aarch64-linux-gnu -Wl,--allow-shlib-undefined"
	@echo "arm64: compiled and linked" $$(cd $(ARM64) && ls bin && ls libexec/runtier)
