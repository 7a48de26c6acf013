"""The console's page in Chromium."""

import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.expected_conditions import alert_is_present

from support.ports import HOST
from support.waiting import wait_for_value, wait_until

TOKEN = "console-tøken"
READ_TOKEN = "support-token"
PHONE, DESKTOP = (360, 740), (1280, 900)
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900""".split()

# What reaches past the side of the window, or is text squeezed into a narrow column.
MISPLACED = """
    const width = document.documentElement.clientWidth;
    return [...document.querySelectorAll("body *")].filter((each) => {
      const box = each.getBoundingClientRect();
      const isSqueezed = each.matches(".error, .problem") && each.textContent.length > 30 && box.width < 150;
      return box.width > 0 && !each.closest("svg, figcaption") && (box.left < 0 || box.right > width + 1 || isSqueezed);
    }).map((each) => each.outerHTML.slice(0, 80));"""


def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.accept_insecure_certs = True  # Chromium does not know the tests' own authority.
    only_loopback = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"
    for flag in [*FLAGS, only_loopback] + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)


class Page:
    """One tab. Its methods wait for what they need."""

    def __init__(self, browser, url):
        self.browser = browser
        self.url = url
        self.resize(DESKTOP)

    def resize(self, size):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def sign_in(self, token=TOKEN, address=""):
        self.browser.get(self.url + address)
        self.type("#token", token + Keys.ENTER)

    @property
    def address(self):
        return self.browser.execute_script("return location.hash")

    @property
    def focused(self):
        return self.browser.switch_to.active_element

    def find(self, selector, by=By.CSS_SELECTOR):
        def shown():
            try:
                return next((each for each in self.browser.find_elements(by, selector) if each.is_displayed()), None)
            except StaleElementReferenceException:
                return None

        return wait_until(shown, selector)

    def control(self, label):
        """The first button or link with that text that is not busy."""
        return self.find(f"//*[self::button or self::a][not(@aria-busy)][normalize-space()='{label}']", By.XPATH)

    def texts(self, selector):
        """Of what is shown."""
        script = """return [...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())
            .map((each) => each.value || each.textContent)"""
        return self.browser.execute_script(script, selector)

    def expect(self, selector, *texts):
        wait_for_value(lambda: self.texts(selector), list(texts))

    def expect_part(self, selector, part):
        wait_until(lambda: any(part in text for text in self.texts(selector)), f"{part!r} in {selector}")

    def type(self, selector, text):
        """Replaces a field's text, as a user would."""
        self.find(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, text or Keys.BACKSPACE)

    def click(self, label):
        self.control(label).click()

    def click_twice(self, label):
        """Two clicks on one spot, 150 ms apart. Unlike a mouse's, the second is not marked as a double click."""
        script = """
            const [button, done] = arguments;
            button.scrollIntoView({ block: "center" });
            const { x, y, width, height } = button.getBoundingClientRect();
            const click = () => document.elementFromPoint(x + width / 2, y + height / 2).click();
            click();
            setTimeout(() => done(click()), 150);"""
        self.browser.execute_async_script(script, self.control(label))

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, label):
        for _ in range(60):
            self.press(Keys.TAB)
            if self.focused.text == label:
                return
        raise AssertionError(f"Tab does not reach {label!r}")

    def question(self):
        return wait_until(lambda: alert_is_present()(self.browser), "a question")

    def confirm(self):
        """Says yes, and returns the question."""
        alert = self.question()
        question = alert.text
        alert.accept()
        return question

    def is_on_screen(self, selector):
        script = "const { top, bottom } = arguments[0].getBoundingClientRect(); return top >= 0 && bottom <= innerHeight + 1"
        return self.browser.execute_script(script, self.find(selector))

    def misplaced(self):
        return self.browser.execute_script(MISPLACED)
