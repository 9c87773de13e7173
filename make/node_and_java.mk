# Programs for onnxruntime-node and for Microsoft's jar, each run on its own engine and on ours.

NODE_CLIENT := .cache/onnxruntime-node
ORT_JAR := .cache/onnxruntime-java/onnxruntime.jar
JAVA_CLIENT := build/clients/java/Client.class

.PHONY: test-node-and-java

test-clients test-clients-ci: test-node-and-java

test-node-and-java: configured $(VENV)/test.installed $(NODE_CLIENT)/installed $(JAVA_CLIENT)
	$(call compile,$(BUILD),ferrule_cli cuda_double)
	$(BIN)/pytest -q tests/clients/test_node_and_java.py

# The package has the CPU's libraries. Its install script would download CUDA's.
$(NODE_CLIENT)/installed:
	@command -v npm > /dev/null || tools/install-packages npm
	npm install --silent --ignore-scripts --no-audit --prefix $(@D) onnxruntime-node@1.31
	touch $@

$(ORT_JAR):
	@command -v mvn > /dev/null || tools/install-packages maven
	mvn --quiet --batch-mode org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy \
		-Dartifact=com.microsoft.onnxruntime:onnxruntime:1.29.0 -Dmdep.stripVersion \
		-DoutputDirectory=$(@D)

$(JAVA_CLIENT): tests/clients/java/Client.java $(ORT_JAR)
	@command -v javac > /dev/null || tools/install-packages default-jdk-headless
	javac -cp $(ORT_JAR) -d $(@D) $<
