import shlex

from kfp_users.installation.grants import grant_command


def test_a_service_account_is_granted_a_role_in_the_namespace():
    refusal = 'pods is forbidden: User "system:serviceaccount:load:tester" cannot list resource "pods"'
    assert grant_command("pods", ["list", "watch"], ["pods", "events"], "kubeflow", refusal) == (
        "kubectl -n kubeflow create role kfp-load-pods --verb=list,watch --resource=pods,events && "
        "kubectl -n kubeflow create rolebinding kfp-load-pods --role=kfp-load-pods --serviceaccount=load:tester"
    )


def test_a_user_is_granted_a_cluster_role_and_their_name_stays_one_word():
    command = grant_command("nodes", ["list"], ["nodes"], "", 'User "Ann O\'Neil" cannot list', "staging")
    assert shlex.split(command)[-8:] == [
        *("kubectl", "--context", "staging", "create", "clusterrolebinding", "kfp-load-nodes"),
        *("--clusterrole=kfp-load-nodes", "--user=Ann O'Neil"),
    ]
