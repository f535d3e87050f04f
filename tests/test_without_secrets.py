import time

import pytest

from kfp_users.redaction import without_secrets

SECRET = "hunter2Hunter2"


@pytest.mark.parametrize(
    "line",
    [
        f"open mysql://root:{SECRET}@mysql.kubeflow:3306/db",
        f"open mysql://root:p@{SECRET}@mysql.kubeflow:3306/db",
        f"dsn root:{SECRET}@tcp(mysql:3306)/mlpipeline",
        f"DB_PASSWORD={SECRET} next",
        f"export MYSQL_PWD='a b {SECRET}'",
        f"mysqld --password {SECRET}",
        f'{{"secretAccessKey": "a \\" {SECRET}"}}',
        f'msg="{{\\"client_secret\\":\\"{SECRET}\\"}}"',
        f"{{'api_key': '{SECRET}'}}",
        f'{{"name":"HF_TOKEN","value":"{SECRET}"}}',
        f"{{User:root Passwd:{SECRET} Net:tcp}}",
        f"  accesskey: {SECRET}",
        f"password: {SECRET}!",
        f"Authorization: Bearer {SECRET}",
        f"map[Authorization:[Basic {SECRET}==]]",
        f"Cookie: a=b; session={SECRET}",
        f"saw eyJhbGciOiJSUzI1NiJ9.{SECRET}.c2ln",
        f"GET /a?X-Amz-Credential={SECRET}%2F2030&X-Amz-Signature={SECRET}",
        f"https://a.blob.core.windows.net/b?sv=1&sig={SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET * 4}\n{SECRET}=\n-----END RSA PRIVATE KEY-----",
        f"-----BEGIN PRIVATE KEY-----\\n{SECRET * 4}\\n{SECRET * 2}",
        f"CREATE USER a IDENTIFIED BY '{SECRET}'",
        f"User '{SECRET}@example.com' is not authorized.",
        f"owner is {SECRET}@example.com.",
        f'bad run {{"runtime_config":{{"parameters":{{"customer":"{SECRET}","rows":1000000}}}}}}',
        f'bad pipeline_spec:{{\n"customer": "{SECRET}",\n"rows": 100000000000\n}}',
        f'cut off workflow_manifest:"{{\\"kind\\":\\"Workflow\\",\\"customer\\":\\"{SECRET}',
        f'report wf, {{"kind":"Workflow","status":{{"outputs":"{SECRET}"}}}}: rpc error',
        f"can't create &Workflow{{ObjectMeta:{{a b {SECRET} map[] [] [] 0 0001-01-01}}}}",
    ],
)
def test_what_looks_secret_goes(line):
    assert SECRET not in without_secrets(line)


def test_an_aws_key_goes():
    assert without_secrets("key AKIA" + "A1" * 8 + " is unknown") == "key [redacted] is unknown"


@pytest.mark.parametrize(
    "line",
    [
        'User "system:serviceaccount:kubeflow:pipeline-runner" cannot get resource "secrets" in API group ""',
        "Error 1045 (28000): Access denied for user 'root'@'10.244.0.7' (using password: YES)",
        "dial tcp: lookup mysql.kubeflow.svc.cluster.local on 10.96.0.10:53: i/o timeout",
        'failed to get secret: secrets "mlpipeline-minio-artifact" not found',
        "failed to read token: open /var/run/secrets/kubeflow/tokens/persistenceagent-sa-token: no such file",
        "failed to get credentials: InvalidAccessKeyId: The access key ID you provided does not exist",
        "api error SignatureDoesNotMatch: The request signature we calculated does not match",
        "invalid bearer token, Bearer authentication failed",
        "kfp@project.iam.gserviceaccount.com does not have storage.objects.create access",
        "mysql://root@mysql.kubeflow.svc is down; so is vault-token:8200",
        "image ghcr.io/kubeflow/kfp-driver@sha256:0a1b and google.golang.org/grpc@v1.60.1/server.go:12",
        '{"error":"Failed to list runs: Error 1040: Too many connections","code":13,"details":[{"code":13}]}',
        "secretName=mysql-secret token_file=/a/b",
    ],
)
def test_accounts_addresses_and_codes_stay(line):
    assert without_secrets(line) == line


def test_the_error_after_a_dump_stays():
    line = f'create spec:{{"a":"{"b" * 99}"}} failed: quota\nnext'
    assert without_secrets(line) == "create spec:[redacted] failed: quota\nnext"


@pytest.mark.parametrize(
    "piece", ["a", "a:", "a.", "a@", "://a:", "eyJ", "token=", 'token:"', "spec:{", "\\", "--a", " "]
)
def test_a_long_line_takes_little_time(piece):
    began = time.process_time()
    without_secrets(piece * (100_000 // len(piece)))
    assert time.process_time() - began < 2
