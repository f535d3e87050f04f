import json
import shlex

from kfp_users.installation.grants import grant, missing_rights

ANN = 'User "Ann O\'Neil" cannot list'


def test_a_service_account_is_granted_a_role_in_the_namespace():
    refusal = 'pods is forbidden: User "system:serviceaccount:load:tester" cannot list resource "pods"'
    found = grant("pods", ["get"], ["pods/log", "workflows.argoproj.io", "events"], "kubeflow", refusal)
    role = json.loads(shlex.split(found.commands[0])[1])
    assert role["rules"] == [
        {"apiGroups": [""], "resources": ["pods/log", "events"], "verbs": ["get"]},
        {"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["get"]},
    ]
    assert "--serviceaccount=load:tester" in shlex.split(found.commands[1])
    assert found.undo == (f"kubectl -n kubeflow delete rolebinding,role {role['metadata']['name']} --ignore-not-found",)


def test_a_user_is_granted_a_cluster_role_and_their_name_stays_one_word():
    words = shlex.split(grant("nodes", ["list"], ["nodes"], "", ANN, "staging").commands[1])
    assert words[:5] == ["kubectl", "--context", "staging", "create", "clusterrolebinding"]
    assert "--user=Ann O'Neil" in words


def test_an_account_whose_name_is_not_known_gets_no_command():
    assert grant("nodes", ["list"], ["nodes"], "", "Forbidden")[1:] == ((), ())


def test_grants_add_up_and_none_is_given_twice():
    known = None
    for namespace in "aba":
        known = missing_rights("pods", "", [grant("pods", ["list"], ["pods"], namespace, ANN)], known)
    assert (len(known.commands), len(known.undo)) == (4, 2)
