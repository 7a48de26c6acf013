// bin/rowcall of the portable package. It is linked statically, and becomes the real program by way of the
// bundled loader. So the package works in any folder, and no LD_LIBRARY_PATH leads a command that the agent
// starts to the bundled libraries.

#include <sys/auxv.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <system_error>
#include <vector>

namespace {

namespace fs = std::filesystem;

// A value that the operator has set stays.
void set_to_first_present(const char* variable, std::initializer_list<fs::path> places) {
  for (const fs::path& place : places) {
    if (::access(place.c_str(), F_OK) == 0) ::setenv(variable, place.c_str(), 0);
  }
}

// The host keeps its authorities and zones up to date, so the bundled ones are the last choice.
void point_at_data(const fs::path& home) {
  set_to_first_present("SSL_CERT_FILE",
                       {"/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Alpine, Arch
                        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // RHEL, Fedora
                        "/etc/ssl/ca-bundle.pem",                             // SUSE
                        home / "share/ca-certificates.crt"});
  set_to_first_present("TZDIR", {"/usr/share/zoneinfo", home / "share/zoneinfo"});
  // The host's plugins may need another C library than the bundled one.
  set_to_first_present("SASL_PATH", {home / "lib/sasl2"});
}

}  // namespace

int main(int argc, char** argv) try {
  // Unlike /proc/self/exe, this needs nothing mounted.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const fs::path self = fs::canonical(reinterpret_cast<const char*>(::getauxval(AT_EXECFN)));
  const fs::path home = self.parent_path().parent_path();
  point_at_data(home);

  const fs::path libraries = home / "lib";
  const fs::path loader = libraries / "rowcall";  // A process is named after the file that it runs.
  const fs::path program = home / "libexec/rowcall";
  std::vector<const char*> words{"rowcall", "--library-path", libraries.c_str(), program.c_str()};
  words.insert(words.end(), argv + 1, argv + argc + 1);
  ::execv(loader.c_str(), const_cast<char* const*>(words.data()));
  throw std::system_error(errno, std::generic_category(), "cannot run " + loader.string());
} catch (const std::exception& failure) {
  std::fprintf(stderr, "rowcall: %s\nhint: keep the unpacked folder whole, and link to its bin/rowcall\n",
               failure.what());
  return EXIT_FAILURE;
}
