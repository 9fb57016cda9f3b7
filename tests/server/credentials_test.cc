// Token files, TLS files, and what a caller may do.

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gruve/access/authenticator.h"
#include "gruve/access/tls_files.h"
#include "test_certificates.h"

namespace gruve {
namespace {

class TokenFiles : public ::testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<Authenticator>> Open(const std::string& users,
                                                      const std::string& admins = "") {
    AccessOptions options = {.token_file = folder_.Write("users", users)};
    if (!admins.empty()) options.admin_token_file = folder_.Write("admins", admins);
    return Authenticator::Open(options, /*is_loopback=*/true);
  }
  uint64_t OwnerIn(const std::string& file, const std::string& token) {
    return Must(Must(Open(file))->Identify("Bearer " + token, "")).owner;
  }

  const TempDir folder_;
};

TEST_F(TokenFiles, AreReadAsPeopleSaveThem) {
  // From `printf 'gruve name ana' | sha256sum`. Stored sessions depend on it.
  constexpr uint64_t kAna = 0xbd0584887b1ccd7c;
  for (const std::string& file : std::vector<std::string>{
           "ana c2VjcmV0MQ==", "\ufeffana c2VjcmV0MQ==\r\n\r\n", "ana: c2VjcmV0MQ==",
           "# the users\r  ana \t c2VjcmV0MQ==  # since May\rben other-secret\r",
           "ana\u00a0c2VjcmV0MQ==\n", "ana Bearer c2VjcmV0MQ==\nana c2VjcmV0MQ==\n"}) {
    EXPECT_EQ(OwnerIn(file, "c2VjcmV0MQ=="), kAna) << file;
  }
  const std::string pasted = "Bearer first-secret-0001\nBearer second-secret-002\n";
  EXPECT_NE(OwnerIn(pasted, "first-secret-0001"), OwnerIn(pasted, "second-secret-002"));
}

TEST_F(TokenFiles, TakeAWordAloneOnlyIfItCannotBeAName) {
  for (const std::string token :
       {"3b8a5d20c7e14f96a2d6b0e4c1f79a58", "1B4E28BA-2FA1-11D2-883F-0016D3CCA427",
        "q0Jx7Yb1mT4kVw9sLd2HcA==", "q0Jx7Yb1mT4k/w9sLd2HcAe5"}) {
    EXPECT_EQ(OwnerIn(token, token), OwnerIn("ana first-secret-0001\nBearer " + token, token));
    EXPECT_ERROR(Open("ana first-secret-0001\n" + token), kInvalidArgument,
                 "other lines have names");
    EXPECT_ERROR(Open(token + " " + std::string(64, 'x')), kInvalidArgument, "the name");
  }
}

TEST_F(TokenFiles, NameWhatIsWrongWithoutShowingAToken) {
  for (const auto& [file, cause] : std::vector<std::pair<std::string, std::string>>{
           {"# none\n", "holds no token"},
           {"ana-2024@example.com", "a name without its token"},
           {"tenant-42 \n", "a name without its token"},
           {"speech-enhancement # revoked secret", "a name without its token"},
           {"speech-enhancement-production-eu-west-2024", "a name without its token"},
           {"analytics Bearer", "no token follows"},
           {std::string("\xff\xfe"
                        "a\0",
                        4),
            "save it as UTF-8"},
           {"\nsecret\n", "line 2: the token has 6 characters"},
           {"ana = first-secret-0001", "3 words"},
           {"TOKEN=first-secret-0001", "holds \"=\""},
           {"\"first-secret-0001\"", "without quotes"},
           {"first-secret-0001,ana", "holds \",\""},
           {"ana/ben first-secret-0001", "the name before the token"},
           {"secret-one-of-many analytics", "expected the name first"},
           {"secret-\xc3\xa9t\xc3\xa9", "not printable ASCII"},
           {"ana first-secret-0001\nben first-secret-0001", "another name"}}) {
    const absl::Status status = Open(file).status();
    EXPECT_ERROR(status, kInvalidArgument, cause);
    EXPECT_ERROR(status, kInvalidArgument, "--token-file");
    EXPECT_EQ(status.message().find("secret"), absl::string_view::npos) << status;
  }
  EXPECT_ERROR(Open("ana first-secret-0001", "ana first-secret-0001"), kInvalidArgument,
               "both a user's and the admin's");
  EXPECT_ERROR(Authenticator::Open({.token_file = folder_.path() / "absent"}, true), kNotFound,
               "--token-file");
}

TEST_F(TokenFiles, AdmitOnlyAWholeTokenOfTheBearerScheme) {
  const auto authenticator = Must(Open("ana first-secret-0001"));
  EXPECT_OK(authenticator->Identify("bearer  first-secret-0001", ""));
  for (const char* header :
       {"", "Bearer ", "first-secret-0001", "Basic first-secret-0001", "Bearer first-secret-000",
        "Bearer first-secret-00011", "Bearer FIRST-SECRET-0001", "Bearer ana"}) {
    EXPECT_ERROR(authenticator->Identify(header, ""), kUnauthenticated, "token");
  }
}

TEST_F(TokenFiles, ANamedTokenIsRotatedWithoutChangingItsOwner) {
  const auto authenticator = Must(Open("ana first-secret-0001"));
  const Identity before = Must(authenticator->Identify("Bearer first-secret-0001", ""));
  folder_.Write("users", "ana secret-t");
  authenticator->RefreshTokens();
  EXPECT_FALSE(authenticator->Identify("Bearer secret-t", "").ok());
  folder_.Write("users", "ana second-secret-002");
  authenticator->RefreshTokens();
  authenticator->RefreshTokens();
  EXPECT_FALSE(authenticator->Identify("Bearer first-secret-0001", "").ok());
  EXPECT_TRUE(Must(authenticator->Identify("Bearer second-secret-002", "")) == before);
}

TEST_F(TokenFiles, AFileThatIsEmptyForAMomentCutsNobodyOff) {
  const auto authenticator = Must(Open("ana first-secret-0001"));
  for (const char* text : {"", "", "ana fir", "ana first-secret-0001", "ana first-secret-0001"}) {
    folder_.Write("users", text);
    authenticator->RefreshTokens();
    EXPECT_OK(authenticator->Identify("Bearer first-secret-0001", ""));
  }
}

TEST_F(TokenFiles, ATokenThatGainsASecondNameHasNeither) {
  const auto authenticator = Must(Open("ana first-secret-0001"));
  folder_.Write("users", "ben first-secret-0001\nana first-secret-0001\nben first-secret-0001");
  for (int reading = 0; reading < 3; ++reading) authenticator->RefreshTokens();
  EXPECT_ERROR(authenticator->Identify("Bearer first-secret-0001", ""), kUnauthenticated, "token");
}

TEST_F(TokenFiles, DecideWhoMayLoadModels) {
  const std::string users = folder_.Write("users", "ana user-secret-00001");
  const std::string admins = folder_.Write("admins", "root admin-secret-0001");
  const auto load = [](const AccessOptions& options, bool is_loopback, const std::string& token) {
    const auto authenticator = Must(Authenticator::Open(options, is_loopback));
    return authenticator->CheckAdmin(Must(authenticator->Identify("Bearer " + token, "")));
  };
  EXPECT_OK(load({}, true, ""));
  EXPECT_OK(load({.allow_remote_load = true}, false, ""));
  EXPECT_ERROR(load({}, false, ""), kPermissionDenied, "--allow-remote-load");
  EXPECT_ERROR(load({.admin_token_file = admins}, false, "admin-secret-0001"), kPermissionDenied,
               "--allow-remote-load");
  EXPECT_OK(load({.admin_token_file = admins}, true, "admin-secret-0001"));
  EXPECT_ERROR(load({.admin_token_file = admins}, true, "wrong-secret"), kPermissionDenied,
               "admin token");
  EXPECT_ERROR(load({.token_file = users}, true, "user-secret-00001"), kPermissionDenied,
               "no --admin-token-file");

  EXPECT_THAT(Must(Authenticator::Open({}, false))->Warnings(),
              ::testing::ElementsAre(::testing::HasSubstr("without --token-file")));
  EXPECT_THAT(Must(Authenticator::Open({.token_file = users}, true))->Warnings(),
              ::testing::IsEmpty());
  EXPECT_THAT(Must(Authenticator::Open({.token_file = users}, false))->Warnings(),
              ::testing::ElementsAre(::testing::HasSubstr("in the clear")));
}

TEST(ClientCertificates, TheOwnerOfANameNeverChanges) {
  // Stored sessions depend on it. The lines after the subject are DNS:localhost and IP:127.0.0.1:
  // printf 'gruve certificate CN=client\n82096c6f63616c686f7374\n87047f000001' | sha256sum
  constexpr uint64_t kClient = 0x22c6ac7106f75ca8;
  const auto authenticator =
      Must(Authenticator::Open({.tls_client_ca = "ca.pem"}, /*is_loopback=*/true));
  EXPECT_EQ(Must(authenticator->Identify("", TestCertificates().Text("client.pem"))).owner,
            kClient);
}

TEST(TlsFiles, NameWhatIsWrong) {
  const TestCertificates made;
  const auto read = [&](const std::string& certificate, const std::string& key,
                        const std::string& authority = "ca.pem") {
    return ReadTlsFiles({made.Path(certificate), made.Path(key), made.Path(authority)});
  };
  const std::string pem = made.Text("server.pem");
  made.folder.Write("pasted.pem",
                    "\xef\xbb\xbf  " + absl::StrReplaceAll(pem, {{"\n", " \r\n\r\n  "}}));
  EXPECT_EQ(Must(read("pasted.pem", "server.key")).certificate_chain, pem);
  made.folder.Write("both.pem", made.Text("server.key") + pem);
  EXPECT_OK(read("both.pem", "both.pem"));

  made.folder.Write("cut.pem", pem.substr(0, 200));
  TestCertificates::OpenSsl(
      {"x509", "-in", made.Path("server.pem"), "-outform", "DER", "-out", made.Path("server.der")});
  TestCertificates::OpenSsl({"pkey", "-in", made.Path("server.key"), "-aes128", "-passout",
                             "pass:word", "-out", made.Path("locked.key")});
  EXPECT_ERROR(read("server.key", "server.pem"), kInvalidArgument, "holds no certificate");
  EXPECT_ERROR(read("server.pem", "server.pem"), kInvalidArgument, "holds no private key");
  EXPECT_ERROR(read("server.pem", "client.key"), kInvalidArgument, "is not the key of");
  EXPECT_ERROR(read("server.pem", "locked.key"), kInvalidArgument, "is encrypted");
  EXPECT_ERROR(read("server.der", "server.key"), kInvalidArgument, "is not PEM");
  EXPECT_ERROR(read("server.pem", "server.key", "cut.pem"), kInvalidArgument,
               "certificate 1 is damaged");
  EXPECT_ERROR(ReadTlsFiles({.tls_cert = "server.pem"}), kInvalidArgument, "--tls-key");
  EXPECT_ERROR(ReadTlsFiles({.tls_client_ca = "ca.pem"}), kInvalidArgument, "needs --tls-cert");
}

}  // namespace
}  // namespace gruve
