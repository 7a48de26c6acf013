#include "sinks/email/smtp_dialogue.hpp"

#include <doctest/doctest.h>

#include <initializer_list>

namespace rowcall::email {
namespace {

// The last of the commands draws the reply, and libcurl then quits.
SmtpDialogue refused(std::initializer_list<const char*> commands, std::string_view reply) {
  SmtpDialogue dialogue;
  for (const char* command : commands) dialogue.note_command(command);
  dialogue.note_reply(reply);
  dialogue.note_command("QUIT\r\n");
  dialogue.note_reply("421 bye\r\n");
  return dialogue;
}

TEST_CASE("a refusal is an outage only if it tells of the server") {
  for (const char* reply : {"421 closing", "452 no storage", "451 4.3.0 queue file error", "454 later",
                            "451 4.4.5 congested", "530 5.7.0 log in"}) {
    CAPTURE(reply);
    CHECK(refused({"MAIL ", "RCPT "}, reply).shows_outage());
  }
  for (const char* reply : {"450 4.7.1 greylisted", "452 4.2.2 mailbox full", "451 later", "550 5.3.0 no"}) {
    CAPTURE(reply);
    CHECK_FALSE(refused({"MAIL ", "RCPT "}, reply).shows_outage());
  }
  CHECK(refused({"MAIL "}, "451 slow down").shows_outage());
  CHECK_FALSE(refused({"MAIL "}, "553 not your address").shows_outage());
}

TEST_CASE("a connection that breaks is an outage until the server may have the mail") {
  CHECK(refused({"MAIL ", "RCPT "}, "").shows_outage());
  CHECK_FALSE(refused({"MAIL ", "RCPT ", "DATA\r\n"}, "").shows_outage());
}

TEST_CASE("the limit on recipients is the number that the server took") {
  for (const char* reply : {"452 too many", "552 too many", "451 4.5.3 too many"})
    CHECK(refused({"MAIL ", "RCPT ", "RCPT ", "RCPT "}, reply).recipient_limit() == 2);
  CHECK_FALSE(refused({"MAIL ", "RCPT "}, "452 too many").recipient_limit());
  CHECK_FALSE(refused({"MAIL ", "RCPT ", "RCPT "}, "452 4.2.2 mailbox full").recipient_limit());
  CHECK_FALSE(refused({"MAIL ", "RCPT ", "RCPT ", "DATA\r\n"}, "552 too large").recipient_limit());
}

TEST_CASE("a refusal is one recipient's unless it ends the session") {
  for (const char* reply : {"550 no such user", "450 4.7.1 greylisted", "451 4.3.0 lookup failed"})
    CHECK(refused({"MAIL ", "RCPT ", "RCPT "}, reply).refused_recipient() == 1);
  for (const char* reply : {"421 closing", "530 log in", ""})
    CHECK_FALSE(refused({"MAIL ", "RCPT ", "RCPT "}, reply).refused_recipient());
  CHECK_FALSE(refused({"MAIL ", "RCPT ", "DATA\r\n"}, "550 spam").refused_recipient());
}

TEST_CASE("only a kept connection is replaced at once") {
  CHECK(refused({"MAIL "}, "421 enough").has_lost_kept_connection());
  CHECK_FALSE(refused({"EHLO me", "MAIL "}, "421 enough").has_lost_kept_connection());
  CHECK_FALSE(refused({}, "421 busy").has_lost_kept_connection());
}

}  // namespace
}  // namespace rowcall::email
