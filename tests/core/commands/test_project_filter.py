import pytest


def write_dispatches(sandbox, directories):
    for index, directory in enumerate(directories):
        session = sandbox.create_transcript(f"session-{index}", cwd=directory)
        session.write_completion(session.write_agent_call())


def list_projects(sandbox, project):
    return {dispatch.project for dispatch in sandbox.list_dispatches(project=str(project))}


def create_worktree(repository, worktree):
    git_directory = repository / ".git/worktrees" / worktree.name
    git_directory.mkdir(parents=True)
    (git_directory / "commondir").write_text("../..\n")
    worktree.mkdir(parents=True)
    (worktree / ".git").write_text(f"gitdir: {git_directory}\n")


@pytest.mark.parametrize(
    "directories",
    [
        {"/src/shop", "/src/shop/api", "/src/shop/.claude/worktrees/fix"},
        {"/src/shop/.claude/worktrees/fix/api", "/src/shop/.worktrees/fix", "/src/shop/docs"},
        {"/src/shop.worktrees/fix", "/home/user/conductor/workspaces/shop/oslo"},
        {"D:\\Shop", "D:\\Shop\\.claude\\worktrees\\fix"},
    ],
)
def test_name_selects_worktrees_and_subdirectories_only(sandbox, directories):
    write_dispatches(sandbox, [*directories, "/src/shop-admin", "/src/workshop", "/opt/shop/other"])
    assert list_projects(sandbox, "shop") == directories
    assert list_projects(sandbox, "src") == set()


def test_git_files_link_sibling_worktree_to_its_repository(sandbox):
    repository, worktree = sandbox.home / "src/shop", sandbox.home / "src/hotfix"
    create_worktree(repository, worktree)
    create_worktree(sandbox.home / "src/other", sandbox.home / "src/shop-fix")
    expected = {str(repository / "docs"), str(worktree), str(worktree / "api")}
    write_dispatches(sandbox, [*expected, sandbox.home / "src/shop-fix"])
    assert list_projects(sandbox, "shop") == list_projects(sandbox, repository) == expected
    assert list_projects(sandbox, repository / "api") == {str(worktree / "api")}
    assert list_projects(sandbox, "hotfix") == {str(worktree), str(worktree / "api")}


def test_forget_does_not_extend_to_sibling_worktree(sandbox):
    repository, worktree = sandbox.home / "src/shop", sandbox.home / "src/hotfix"
    create_worktree(repository, worktree)
    write_dispatches(sandbox, [repository, worktree])
    sandbox.run_command("forget", "--project", repository, "--yes")
    assert [dispatch.project for dispatch in sandbox.list_dispatches()] == [str(worktree)]
