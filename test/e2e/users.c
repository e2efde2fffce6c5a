/* A role's `user`, and a request's. test/server/test_users.py has sessions and pools, and test/images whole systems. */
#include "test/e2e/small_image.h"

SUITE(users);

#define WITH_ACCOUNTS \
    WITH_SHELL \
    "for name in chown kill sleep su; do ln -s busybox bin/$name; done; " \
    "printf 'root:x:0:\napp:x:998:\nstaff:x:1500:app\n' >etc/group; touch etc/shadow; " \
    "echo daemon:x:1:1::/bin:/bin/sh >>etc/passwd; echo nobody:x:65534:65534::/nonexistent:/bin/sh >>etc/passwd; " \
    "echo shared >srv/staff; chown 0:1500 srv/staff; chmod 640 srv/staff; "
#define WHO_AND_WHERE "id; echo $HOME $USER $LOGNAME $PWD; "

ON_EACH_BACKEND(users, the_images_user_home_and_workdir_mean_what_they_do_in_docker)
{
    add_image("box", WITH_ACCOUNTS "mkdir -p opt/home; chown 999 opt/home",
              "--config.user app --config.workingdir /srv --config.env HOME=/opt/home");
    write_policy("image: box, user: image", "");
    put_file("given", "");
    expect_output(
        SH(WHO_AND_WHERE "cat 0 1000; cat 999 staff; touch ~/new; echo >/dev/stdout\n"
                         "stat -c '%n %U' / /tmp 0 1000 ~/new /workspace /workspace/given\n"
                         "grep -c 'Cap[PEB].*:.0*$' /proc/self/status; grep -c agent /etc/passwd || :",
           "--file", "given"),
        "uid=999(app) gid=998(app) groups=998(app),1500(staff)\n/opt/home app app /srv\n999\nshared\n\n"
        "/ root\n/tmp root\n0 root\n1000 stock\n/opt/home/new app\n/workspace app\n/workspace/given app\n3\n0\n");
}

ON_EACH_BACKEND(users, root_administers_a_writable_root)
{
    add_image("box", WITH_ACCOUNTS "mkdir home root", "--config.user app --config.workingdir /srv");
    write_policy("image: box, user: root, writable_root: true", "");
    expect_output(SH("set -e; " WHO_AND_WHERE "cat /srv/999; echo bob:x:1234:998::/home/bob:/bin/sh >>/etc/passwd\n"
                     "mkdir /home/bob; chown bob /home/bob; touch /home/bob/given; su bob -c 'touch ~/own; id -un'\n"
                     "chown app:staff /srv/0; stat -c %U:%G / /home/bob/own /srv/0\n"
                     "su app -c 'touch /tmp/ready; exec sleep 100' & until test -e /tmp/ready; do sleep .01; done\n"
                     "kill $!; wait $! || echo $?; su bob -c 'cat /srv/999' || echo refused"),
                  "uid=0(root) gid=0(root) groups=0(root)\n/root root root /workspace\n999\nbob\n"
                  "root:root\nbob:app\napp:staff\n143\nrefused\n");
}

ON_EACH_BACKEND(users, root_passes_no_limit_and_cannot_touch_the_init)
{
    write_policy("user: root", "");
    expect_output(
        PYTHON("import os, time\n"
               "def refused(call, *arguments):\n"
               "    try: call(*arguments)\n"
               "    except OSError: return True\n"
               "    return False\n"
               "print(refused(os.kill, 1, 9), refused(os.setuid, 65535), refused(os.chroot, '/'),\n"
               "      refused(open, '/proc/1/fd/1', 'w'), refused(open, '/proc/1/mem'), refused(open, '/dev/a', 'w'),\n"
               "      refused(os.chmod, '/dev', 0o777), refused(os.mkdir, '/usr/a'), len(os.sched_getaffinity(0)))\n"
               "def add_process(uid):\n"
               "    os.setresuid(uid, 0, 0)\n"
               "    os.fork() or time.sleep(100)\n"
               "for uid in range(1, 9): refused(add_process, uid)\n"
               "count = lambda: sum(name.isdigit() and name != '1' for name in os.listdir('/proc'))\n"
               "while count() > 4: os.wait()\n"
               "print(count())",
               "--pids", "4"),
        "True True True True True True True True 1\n4\n");
}

ON_EACH_BACKEND(users, the_top_directory_belongs_to_root)
{
    expect_output(SH("stat -c '%U:%G %a' / /home"), "root:root 755\nroot:root 755\n");
}

Test(users, the_top_directory_of_any_image_belongs_to_root)
{
    use_backend("runc");
    add_image("box", WITH_SHELL "chown 7:7 .", "");
    write_policy("image: box", "");
    expect_output(SH("stat -c '%u:%g %a' /"), "0:0 755\n");
    add_image("box", WITH_SHELL, "");
    write_policy("image: box, writable_root: true", "");
    expect_output(SH("mkdir /new && stat -c '%u:%g %a' /"), "0:1000 775\n");
    expect_nothing_left();
}

Test(users, a_request_picks_a_lesser_account_and_never_a_greater)
{
    use_backend("runc");
    add_image("box", WITH_ACCOUNTS, "--config.user app --config.workingdir /new/place");
    write_policy("image: box, user: root", "");
    expect_output(SH(WHO_AND_WHERE "touch new; cat /srv/0 /srv/999 || :", "--user", "stock"),
                  "uid=1000(stock) gid=1000 groups=1000\n/ stock stock /workspace\n");
    expect_output(SH("id; stat -c %U ~; touch ~/new || echo refused", "--user", "daemon:staff"),
                  "uid=1(daemon) gid=1500(staff) groups=1500(staff)\nroot\nrefused\n");
    expect_output(SH("id -u; echo $HOME; touch ~/new", "--user", "agent"), "1000\n/home/agent\n");
    expect_text(at(RUNTIER("audit", "list", "--json"), "0.user"), "stock");
    expect_refusal(SH("true", "--user", "absent"), "invalid", "invalid_request", "have no absent");
    expect_refusal(SH("true", "--user", "70000"), "invalid", "invalid_request", "largest id");

    write_policy("image: box, user: image", "");
    for (const char *const *greater = KEYS("root", "0", "stock", "agent", "app:root", "nobody:staff"); *greater;
         greater++)
        expect_refusal(SH("true", "--user", *greater), "denied", "user_denied", "roles.job.user");
    expect_output(SH("id -u; pwd", "--user", "nobody"), "65534\n/new/place\n");
    expect_output(SH("id -u; pwd", "--user", "999", "--cwd", "."), "999\n/workspace\n");
    struct outcome explained = RUNTIER("explain", "--json", "--", "true");
    expect_text(at(explained, "user"), "app");
    expect_text(at(explained, "cwd"), "/new/place");
    expect_text(at(explained, "rules.user"), "roles.job.user");

    write_policy("image: box", "");
    expect_refusal(SH("true", "--user", "root"), "denied", "user_denied", "roles.job.user");
    expect_output(SH("id -u", "--user", "agent"), "1000\n");
    expect_nothing_left();
}

Test(users, an_image_whose_user_is_not_known_never_runs_as_root)
{
    use_backend("runc");
    add_image("box", WITH_SHELL, "--config.user absent");
    write_policy("image: box, user: image", "");
    expect_refusal(SH("true"), "invalid", "bad_image", "absent");
    /* This is the record that earlier releases wrote. */
    on_host("sed -i 's/\"user\":\"absent\",\"workdir\":\"\",//' state/images/sha256/*/image.json");
    expect_refusal(SH("true"), "error", "unsupported", "import it again");
    write_policy("image: box", "");
    expect_output(SH("id -u"), "1000\n");
    write_policy("user: image", "");
    expect_output(SH("id -un"), "agent\n");
    expect_nothing_left();
}

ON_EACH_BARE_RUNTIME(users, a_bundle_runs_as_its_user)
{
    add_image("box", WITH_ACCOUNTS, "--config.workingdir /srv");
    write_policy("image: box, user: image", "");
    struct outcome written =
        RUNTIER("bundle", "--json", "--to", "b", "--lang", "sh", "-c",
                "cat 999; su app -c 'id -un'; stat -c %U /; kill -0 1 || cat /.runtier/job || echo no");
    struct outcome run = finish(start_bare_runtime(written), "", 0);
    cr_assert_str_eq(run.out, "999\napp\nroot\nno\n", "%s%s", run.out, run.err);
}
