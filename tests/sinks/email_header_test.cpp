#include <doctest/doctest.h>

#include <string>

#include "sinks/email/header.hpp"

using namespace rowcall::email;

TEST_CASE("a list of mailboxes splits outside quotes") {
  CHECK(address_header("To", Mailbox::parse_list(R"( a@x.org,, "Lee, \"K\"" <k@x.org>; Zoë < z@x.org > )")) ==
        "To: a@x.org,\r\n \"Lee, \\\"K\\\"\" <k@x.org>,\r\n =?UTF-8?B?Wm/Dqw==?= <z@x.org>");
  CHECK(Mailbox::parse_list(" ").empty());
}

TEST_CASE("what is not one address is refused") {
  for (const char* text :
       {"", "kim", "@x.org", "a@", "a@b@x.org", "a b@x.org", "a@x.org>", "a@x.org\r\nDATA"}) {
    CHECK_THROWS(Mailbox::parse(text));
  }
}

TEST_CASE("header text can neither start a line nor pose as an encoded word") {
  CHECK(text_header("Subject", "a\r\nBcc: b") == "Subject: a  Bcc: b");
  CHECK(text_header("Subject", "=?x?=") == "Subject: =?UTF-8?B?PT94Pz0=?=");
  CHECK(attachment_header("é\".txt") ==
        "Content-Disposition: attachment;\r\n filename*=UTF-8''%C3%A9%22.txt");
}
