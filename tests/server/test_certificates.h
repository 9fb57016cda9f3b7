#ifndef GRUVE_TESTS_SERVER_TEST_CERTIFICATES_H_
#define GRUVE_TESTS_SERVER_TEST_CERTIFICATES_H_

#include <string>
#include <vector>

#include "gruve/tensor/file.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/paths.h"
#include "gruve/testing/process.h"

namespace gruve {

// NAME.pem and NAME.key for "ca", for "server" and "client", which it has signed, and for
// "stranger", which it has not.
class TestCertificates {
 public:
  TestCertificates() {
    Make("ca", "ca", {});
    // It claims the authority's name, so only its signature tells it apart.
    Make("stranger", "ca", {});
    for (const char* name : {"server", "client"}) {
      Make(name, name,
           {"-CA", Path("ca.pem"), "-CAkey", Path("ca.key"), "-addext", "basicConstraints=CA:FALSE",
            "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"});
    }
  }

  std::string Path(const std::string& name) const { return folder.path() / name; }
  std::string Text(const std::string& name) const { return Must(ReadFile(Path(name))); }

  static void OpenSsl(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"/usr/bin/env", "openssl"});
    const ProcessResult result = RunProcess(arguments);
    EXPECT_EQ(result.exit_code, 0) << result;
  }

  const TempDir folder;

 private:
  void Make(const std::string& name, const std::string& subject,
            std::vector<std::string> rest) const {
    rest.insert(rest.begin(), {"req", "-x509", "-newkey", "ec", "-pkeyopt",
                               "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=" + subject,
                               "-keyout", Path(name + ".key"), "-out", Path(name + ".pem")});
    OpenSsl(rest);
  }
};

}  // namespace gruve

#endif  // GRUVE_TESTS_SERVER_TEST_CERTIFICATES_H_
