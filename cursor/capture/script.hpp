#pragma once

#include <span>

#include "cursor/capture/log_name.hpp"

// The SQL that makes and removes a log and its triggers.
namespace rowcall::capture {

// Each gives whole transactions, which change nothing if they are run again.
// The connection is the job's. Unless `may_be_published`, the SQL makes no log that a publication would send.
std::string install_script(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                           bool may_be_published);
// This makes the tables of the log, empty, for a subscriber of a publication that sends them.
std::string subscriber_script(pg::Connection& connection, const TableSpec& spec, const TableShape& shape);
// This drops the logs of the job that had these names, and needs no table to be there still.
std::string removal_script(std::span<const std::string> jobs);

}  // namespace rowcall::capture
