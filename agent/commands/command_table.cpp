#include "agent/commands/command_table.hpp"

namespace rowcall {

const std::vector<CommandEntry>& command_table() {
  static const OptionEntry connection{"connection", "DSN", "The database (default: the PG* variables)"};
  static const OptionEntry table{"table", "TABLE", "Which of the job's tables, if it has several"};
  static const OptionEntry json{"json", "", "Print JSON"};
  static const OptionEntry sink{"sink", "SINK", "Only the runs of this sink"};
  static const OptionEntry id{"id", "ID", "Only the runs of this event"};

  // clang-format off
  static const std::vector<CommandEntry> commands{
      {"run", run_command, {}, "Poll and deliver, until stopped or just once",
       {{"once", "", "Poll each job once, deliver what is due, and exit"},
        {"job", "JOB", "Only this job; may be repeated", true},
        {"create-state", "", "Make the first state, despite require_state"}}},
      {"tail", tail_command, {"TABLE"}, "Print a table's new rows as JSON lines, with no configuration",
       {{"cursor", "COLUMN", "The column whose value rises"},
        {"where", "SQL", "Only rows for which this holds"},
        {"start", "START", "now, beginning, or a cursor value to start after"},
        {"interval", "DURATION", "Time between polls"},
        connection}},
      {"init", init_command, {"TABLE..."}, "Print a configuration fitted to tables or patterns, and the GRANTs it needs",
       {connection,
        {"changes", "", "Watch updates and deletes too"},
        {"trigger", "", "Add wake_on, and print the trigger that notifies it"}}},
      {"capture", capture_command, {"JOB"}, "Print the SQL that makes a job's triggers and their log",
       {{"remove", "", "Print the SQL that removes them"}}},
      {"check", check_command, {}, "Report every problem in the files, databases and sinks",
       {{"offline", "", "Read the files only, and connect to nothing"},
        {"no-secrets", "", "With --offline: do without the secrets, as in CI"}}},
      {"schema", schema_command, {}, "Print a JSON Schema of the configuration, for editors"},
      {"test", test_command, {"JOB"}, "Show what a row would cause, and send nothing",
       {{"row", "JSON", "The row (default: the table's newest)"},
        {"key", "VALUE", "Or the table's row with this key"},
        {"old", "JSON", "The row before an update, or just the columns that differed"},
        {"event", "EVENT", "insert, update, delete or import"},
        {"answer", "TEXT", "$Answer, for sinks with after; SINK=TEXT is one sink's. May be repeated", true},
        {"alert", "STATE", "Show the job's alert instead: unwell or recovered"},
        {"related", "JSON", "$Related, in place of running the job's queries"},
        {"offline", "", "Use no database and no secret; needs --row"},
        table,
        json}},
      {"eval", eval_command, {"EXPR"}, "Evaluate JSONata on the JSON from stdin"},
      {"status", status_command, {}, "Show each job's state, cursor, lag and last error",
       {{"job", "JOB", "Only this job"},
        json,
        {"prometheus", "", "Print metrics for a textfile collector"},
        {"check", "", "Print only the problems, and exit with 1 if there is one"}}},
      {"runs", runs_command, {}, "List waiting, failed and finished runs, or find those of a row",
       {{"job", "JOB", "Only the runs of this job"},
        sink,
        {"status", "STATUS", "queued, running, ok, failed or skipped"},
        id,
        {"key", "VALUE", "Only the runs of the row with this key; 7,2 for a key of two columns"},
        {"since", "TIME", "Only runs from this time on: 2h, 2026-10-02 or 2026-10-02T14:30Z"},
        {"limit", "N", "At most this many"},
        json}},
      {"why", why_command, {"JOB"}, "Say why a row has not arrived, and what to do",
       {{"key", "VALUE", "The row's key; 7,2 for a key of two columns"}, table, json}, {"key"}},
      {"retry", retry_command, {"JOB"}, "Queue failed runs again",
       {sink, id, {"overtaken", "", "Also those after which a later event of their row was delivered"}}},
      {"discard", discard_command, {"JOB"}, "Give up failed runs",
       {sink, id, {"overtaken", "", "Only those after which a later event of their row was delivered"}}},
      {"pause", pause_command, {"JOB"}, "Pause a job",
       {{"sink", "SINK", "Only this sink, whose runs then wait"}}},
      {"resume", resume_command, {"JOB"}, "Resume a job, which then catches up",
       {{"skip", "", "Skip the changes and schedule ticks of the pause"},
        {"sink", "SINK", "Resume this sink, which was paused by itself"}}},
      {"reset", reset_command, {"JOB"}, "Move a job's cursor",
       {{"to", "START", "now, beginning, or a cursor value to start after"}, table}, {"to"}},
      {"rename", rename_command, {"OLD", "NEW"}, "Move a job's state to a new name"},
      {"forget", forget_command, {"JOB"}, "Delete the state of a removed job",
       {{"sink", "SINK", "Delete only this removed sink's state"}}},
      {"fire", fire_command, {"JOB"}, "Start a run by hand",
       {{"key", "VALUE", "For the table's row with this key"},
        {"row", "JSON", "For this data"},
        table}, {"key", "row"}},
      {"replay", replay_command, {"JOB"}, "Send matching rows again, as they are now",
       {{"where", "SQL", "The rows for which this is true; required, except with --cancel"},
        {"sink", "SINK", "Only to this sink and its later steps"},
        {"table", "TABLE", "Only from this table of the job"},
        {"dry-run", "", "Count the rows, and send nothing"},
        {"cancel", "", "Drop what is left of the job's replays"}}},
      {"verify", verify_command, {"JOB"}, "Compare a job's mirrors with their tables, and list the keys that differ",
       {{"sink", "SINK", "Only this mirror"},
        {"table", "TABLE", "Only this table of the job"},
        {"repair", "", "Queue the rows that differ, as they are now"}}},
      {"backup", backup_command, {"FILE"}, "Write a copy of the state file, also while the agent runs"},
      {"move-state", move_state_command, {}, "Carry a state file over to the configured database",
       {{"from", "FILE", "The state file"}}, {"from"}},
  };
  // clang-format on
  return commands;
}

}  // namespace rowcall
