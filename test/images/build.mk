.PHONY: test-images speed-images

test-images:
	$(call prepare,demo images,all)
	$(WITH_RUNTIER) $(call unittest,test/images)

speed-images:
	$(call prepare,demo images,all)
	@$(AS_ROOT) test/speed/images.py $(BUILD)/bin/runtier
