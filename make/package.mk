PACKAGES += libxxhash-dev
