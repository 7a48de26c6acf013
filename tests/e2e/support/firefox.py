"""The console's page in Firefox. Debian has no geckodriver, so this speaks Firefox's own protocol, Marionette."""

import contextlib
import json
import os
import socket
import subprocess

from selenium.common.exceptions import StaleElementReferenceException, WebDriverException
from selenium.webdriver.common.keys import Keys

from support.browser import Page
from support.ports import HOST, free_port, is_listening
from support.waiting import PATIENCE, wait_until

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
# It resolves no name, and has no reason to.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "extensions.update.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.update.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.startup.page": 0,
}


class Element:
    def __init__(self, browser, identity):
        self._call = lambda command, **keys: browser.call(command, id=identity, **keys)

    def is_displayed(self):
        return self._call("IsElementDisplayed")

    def click(self):
        self._call("ElementClick")

    def send_keys(self, *keys):
        self._call("ElementSendKeys", text="".join(keys))


class Firefox:
    """As much of Selenium's driver as Page needs."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.call("NewSession", unhandledPromptBehavior="ignore")

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **keys):
        request = json.dumps([0, 1, f"WebDriver:{command}", keys]).encode()
        self._stream.write(b"%d:%s" % (len(request), request))
        self._stream.flush()
        _, _, error, result = self._receive()
        if error:
            is_stale = error["error"] == "stale element reference"
            raise (StaleElementReferenceException if is_stale else WebDriverException)(str(error))
        return result.get("value") if isinstance(result, dict) else result

    def get(self, url):
        self.call("Navigate", url=url)

    def execute_script(self, script, *arguments):
        return self.call("ExecuteScript", script=script, args=arguments)

    def find_elements(self, by, selector):
        return [Element(self, found[ELEMENT]) for found in self.call("FindElements", using=by, value=selector)]


class FirefoxPage(Page):
    def resize(self, size):
        self.browser.call("SetWindowRect", width=size[0], height=size[1])

    def type(self, selector, text):
        # Firefox holds a modifier down until the end of the call.
        self.find(selector).send_keys(Keys.CONTROL, "a")
        self.find(selector).send_keys(text)

    def confirm(self):
        def question():
            with contextlib.suppress(WebDriverException):
                return self.browser.call("GetAlertText")

        text = wait_until(question, "a question")
        self.browser.call("AcceptAlert")
        return text


@contextlib.contextmanager
def start_firefox(profile):
    port = free_port()
    preferences = PREFERENCES | {"marionette.port": port}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
    profile.mkdir()
    (profile / "user.js").write_text("".join(lines))
    command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile]
    # A release heeds services.settings.server only with the last of these.
    environment = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with subprocess.Popen(command, env=environment) as process:
        try:
            wait_until(lambda: is_listening(port), "Firefox to start", 3 * PATIENCE)
            with socket.create_connection((HOST, port), 2 * PATIENCE) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
