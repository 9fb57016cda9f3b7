// TLS and tokens, through the command and so through the library.

#include "command.h"

namespace gruve {
namespace {

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class SecureCommand : public testing::Test {
 protected:
  SecureCommand() {
    Issue("ca", {});
    Issue("other-ca", {});
    IssueLeaf("server", "ca");
    IssueLeaf("client", "ca");
    IssueLeaf("stranger", "other-ca");
  }

  std::string File(const std::string& name) const { return files_.path() / name; }
  Words Identity(const std::string& name) const {
    return {"--tls-cert", File(name + ".pem"), "--tls-key", File(name + ".key")};
  }
  Words Trusting(const std::string& name) const { return {"--tls-ca", File(name + ".pem")}; }

  static ProcessResult Models(const SmallGruServer& served, const Words& flags) {
    return RunProcess(CommandLine(Words{"models"} + flags, served.server.address()));
  }

  const TempDir files_;

 private:
  void Issue(const std::string& name, const Words& more) const {
    const Words request = {"/usr/bin/env",
                           "openssl",
                           "req",
                           "-x509",
                           "-newkey",
                           "ec",
                           "-pkeyopt",
                           "ec_paramgen_curve:P-256",
                           "-nodes",
                           "-subj",
                           "/CN=" + name,
                           "-keyout",
                           File(name + ".key"),
                           "-out",
                           File(name + ".pem")};
    EXPECT_TRUE(Succeeds(RunProcess(request + more)));
  }
  void IssueLeaf(const std::string& name, const std::string& ca) const {
    Issue(name,
          {"-CA", File(ca + ".pem"), "-CAkey", File(ca + ".key"), "-addext",
           "subjectAltName=DNS:localhost,IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"});
  }
};

TEST_F(SecureCommand, EachKindOfCallCarriesTheCertificateAndTheToken) {
  const std::string token = files_.Write("token", "0123456789abcdef\n");
  const SmallGruServer served(Identity("server") +
                              Words{"--tls-client-ca", File("ca.pem"), "--token-file", token});
  const Words flags = Trusting("ca") + Identity("client") + Words{"--token-file", token};
  const std::string& address = served.server.address();
  const Tensor x = SmallGru::Sequence(4, 1);
  for (const std::string& server :
       {address, "dns:///localhost" + address.substr(address.find(':'))}) {
    const CommandRunner runner(server);
    const Words input = {"gru", "--input", runner.Save("x.npz", {{"x", x}})};
    for (const char* command : {"infer", "stream"}) {
      EXPECT_TRUE(IsClose(Named(runner.Outputs(Words{command} + input + flags), "y"),
                          served.model.Expect(x).y));
    }
  }
  EXPECT_TRUE(Succeeds(CommandRunner(address).Gruve(
      Words{"bench", "gru", "--sessions", "4", "--seconds", "0.01"} + flags)));
}

TEST_F(SecureCommand, ListsTheUsualCausesOfAFailedHandshake) {
  const SmallGruServer secure(Identity("server") + Words{"--tls-client-ca", File("ca.pem")});
  const std::string causes = "the usual causes are TLS on only one side";
  for (const Words& flags : {Words{}, Words{"--tls"}, Trusting("other-ca"),
                             Trusting("ca") + Words{"--tls-server-name", "elsewhere"},
                             Trusting("ca") + Identity("stranger")}) {
    EXPECT_TRUE(FailsWith(Models(secure, flags), causes)) << testing::PrintToString(flags);
  }
  EXPECT_TRUE(FailsWith(Models(SmallGruServer(), Trusting("ca")), causes));
  EXPECT_TRUE(FailsWith(Models(secure, Trusting("ca")), "needs a client certificate"));
}

TEST_F(SecureCommand, NamesAFileThatIsWrong) {
  const SmallGruServer served;
  const std::pair<Words, std::string> failures[] = {
      {Trusting("absent"), "absent.pem"},
      {{"--tls-ca", File("ca.key")}, "holds no PEM certificate"},
      {{"--tls-cert", File("client.pem")}, "go together"},
      {{"--tls-cert", File("client.pem"), "--tls-key", File("client.pem")}, "no PEM private key"},
      {{"--tls-cert", File("client.pem"), "--tls-key", File("ca.key")}, "does not belong"},
      {{"--token-file", files_.Write("blank", "# none\n\n")}, "holds no token"},
      {{"--token-file", files_.Write("two", "first-token\nsecond-token\n")}, "line 2 has a second"},
      {{"--token-file", files_.Write("odd", "t\xc3\xb6ken-token\n")}, "printable ASCII"},
  };
  for (const auto& [flags, cause] : failures) EXPECT_TRUE(FailsWith(Models(served, flags), cause));
}

TEST_F(SecureCommand, TakesATokenAsPeopleSaveIt) {
  const std::string token = "0123456789abcdef";
  const SmallGruServer served({"--token-file", files_.Write("tokens", "ada " + token)});
  for (const std::string& text :
       {token, "\xef\xbb\xbf" + token + "\r\n", "# mine\n\n\t" + token + " \n\n",
        "ada " + token + " # hers\n", "Bearer " + token}) {
    EXPECT_TRUE(Succeeds(Models(served, {"--token-file", files_.Write("token", text)}))) << text;
  }
  EXPECT_TRUE(FailsWith(Models(served, {}), "token"));
  EXPECT_TRUE(
      FailsWith(Models(served, {"--token-file", files_.Write("token", "a-wrong-token")}), "token"));
  EXPECT_TRUE(Succeeds(Process({ProgramPath("gruve"), "models"},
                               {"GRUVE_SERVER=" + served.server.address(), "GRUVE_TOKEN=" + token})
                           .Finish()));
}

}  // namespace
}  // namespace gruve
