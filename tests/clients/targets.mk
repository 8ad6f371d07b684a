CLIENT_TOOLS := .tools/clients

.PHONY: test-clients

test-clients: $(VENV)/.installed-dev  ## Real coding agents and agent SDKs
	@$(MAKE) -s -j 2 $(CLIENT_TOOLS)/python/.installed $(CLIENT_TOOLS)/node/.installed
	$(BIN)/pytest -q -n 2 -m clients tests/clients $(ARGS)

$(CLIENT_TOOLS)/python/.installed: tests/clients/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile -r $<
	@touch $@

$(CLIENT_TOOLS)/node/.installed: tests/clients/package.json
	@command -v npm >/dev/null || { echo "Node.js 20 or newer is needed, with npm"; exit 1; }
	rm -rf $(@D) && mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && npm install --silent --no-package-lock --no-audit --no-fund --no-update-notifier
	@touch $@
