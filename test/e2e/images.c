/* Jobs in stored images. test/images has the imports, the bad input, and a whole Debian. */
#include <sys/mount.h>
#include <sys/stat.h>

#include "test/e2e/small_image.h"

SUITE(images);

static const char *fingerprint_of_store(void)
{
    return on_host("find state/images -printf '%p %y %m %U %G %s %T@ %C@\n' | sort");
}

ON_EACH_BACKEND(images, a_job_runs_in_the_image_and_leaves_it_unchanged)
{
    const char *digest =
        add_image("box", WITH_SHELL "mkdir opt; printf '#!/bin/sh\necho found\n' >opt/tool; chmod 755 opt/tool",
                  "--config.env PATH=/opt:/bin --config.env HOME=/root --config.env A=image "
                  "--config.env B=image");
    const char *before = fingerprint_of_store();
    put_file("data/file", "mounted\n");
    write_policy("image: box, mounts: [{source: data, path: /srv/data}]", "");
    struct outcome run = SH("tool; echo $A $B $HOME $LANG $(id -un) $(id -gn) $(hostname); cat /srv/data/file\n"
                            "stat -c '%U %a' /srv/0 /srv/999 /srv/1000 /srv; cat /srv/0 /srv/1000; ls /usr\n"
                            "touch /new /srv/new /srv/1000; touch ~/new /tmp/new /var/tmp/new && ls /new /srv/new || :",
                            "--env", "B=request");
    expect_output(run, "found\nimage request /home/agent C.UTF-8 agent agent sandbox\nmounted\n"
                       "root 600\napp 600\nagent 600\nroot 755\n1000\n");
    expect_lacks(at(run, "stderr"), "tmp/new");
    expect_contains(at(run, "stderr"), "/srv/1000: Read-only");
    expect_text(at(run, "image"), "box");
    expect_text(at(run, "image_digest"), digest);
    struct outcome log = RUNTIER("audit", "list", "--json");
    expect_text(at(log, "0.image_digest"), digest);
    expect_text(at(log, "1.image_digest"), digest);
    expect_text(fingerprint_of_store(), before);
}

ON_EACH_BACKEND(images, an_image_needs_no_shell_and_no_passwd)
{
    add_image("bare", "cp /bin/busybox id", "");
    write_policy("image: bare", "");
    expect_output(RUNTIER("run", "--json", "--", "/id"), "uid=1000(agent) gid=1000(agent)\n");
    expect_verdict(SH("true"), "exec_failed", 127);
}

ON_EACH_BACKEND(images, an_image_cannot_replace_the_init_or_lead_to_the_host)
{
    put_file("secret", "secret:x:7:7::/:/bin/sh\n");
    add_image("sly",
              FORMAT(WITH_SHELL
                     "mkdir .runtier; cp bin/busybox .runtier/init; ln -sf %s/secret etc/passwd; "
                     "mkfifo etc/group; for name in proc dev tmp home workspace var; do ln -s %s $name; done;"
                     "mknod -m 666 srv/zero c 1 5; cp bin/busybox srv/id; chmod 6755 srv/id",
                     scratch, scratch),
              "");
    write_policy("image: sly", "");
    size_t entries = count_entries(".");
    expect_output(
        SH("cut -d: -f1 /etc/passwd; /srv/id -u; stat -c %a /srv/id; test ! -e /srv/zero; touch /tmp/a ~/a a"),
        "root\nagent\n1000\n755\n");
    cr_assert_eq(count_entries("."), entries);
}

Test(images, an_images_own_preload_list_is_kept)
{
    use_backend("runc");
    add_image("box", WITH_SHELL "echo /lib/own.so >etc/ld.so.preload", "");
    write_policy("image: box", "");
    expect_output(SH("grep . /etc/ld.so.preload"), "/lib/own.so\n/.runtier/compat.so\n");
    expect_nothing_left();
}

ON_EACH_BACKEND(images, a_writable_root_is_capped_and_thrown_away)
{
    add_image("box", WITH_SHELL, "");
    const char *before = fingerprint_of_store();
    write_policy("image: box, writable_root: true", "");
    expect_output(SH("set -e; echo more >>/srv/public; rm /bin/vi; mkdir /new /etc/new; mv /srv /moved; id -u\n"
                     "cat /moved/public; test ! -w /.runtier/init"),
                  "1000\nstored\nmore\n");
    struct outcome full =
        SH("cat /srv/public; ls /new; dd if=/dev/zero of=/big bs=1M count=20 || du -m /big", "--disk", "8Mi");
    expect_output(full, "stored\n8\t/big\n");
    expect_contains(at(full, "stderr"), "No space left");
    expect_text(fingerprint_of_store(), before);
}

#define WITH_STARTING_FILES \
    WITH_SHELL "mkdir -p workspace/src home/agent root; echo built >workspace/src/a; ln -s src/a workspace/link; " \
               "echo own >workspace/main.sh; echo gone >workspace/old; echo home >home/agent/.rc; " \
               "echo root >root/.rc; chmod 700 root workspace/src; chown -R 1000:1000 home/agent; "
#define CHANGE_STARTING_FILES \
    "set -e; echo more >>link; mv src moved; rm old; echo new >>~/.rc; cat moved/a main.sh ~/.rc; ls; stat -c %U . " \
    "moved/a"

ON_EACH_BACKEND(images, the_workspace_and_the_home_start_with_the_images_files)
{
    /* Nothing is copied, so what the image has may be far more than `disk` and `memory`. */
    add_image("box", WITH_STARTING_FILES "truncate -s 20M workspace/big", "");
    const char *before = fingerprint_of_store();
    write_policy("image: box, limits: {disk: 2Mi}", "");
    struct outcome run =
        SH(CHANGE_STARTING_FILES "; dd if=/dev/zero of=full bs=1M count=3 || rm full", "--collect", "moved/a");
    expect_output(run, "built\nmore\nown\nhome\nnew\nbig\nlink\nmain.sh\nmoved\nagent\nagent\n");
    expect_contains(at(run, "stderr"), "No space left");
    expect_text(at(run, "files.0.text"), "built\nmore\n");
    write_policy("image: box, user: root", "");
    expect_output(SH(CHANGE_STARTING_FILES "; stat -c %a ~"),
                  "built\nmore\nown\nroot\nnew\nbig\nlink\nmain.sh\nmoved\nroot\nroot\n700\n");
    expect_text(fingerprint_of_store(), before);
}

Test(images, the_images_user_keeps_its_own_files_in_a_workspace_of_roots)
{
    use_backend("runc");
    add_image("box", WITH_STARTING_FILES "chown -R 999:998 workspace/src", "--config.user app");
    for (const char *const *keys = KEYS("image: box", "image: box, user: image"); *keys; keys++) {
        write_policy(*keys, "");
        expect_output(SH("echo more >>src/a && touch new; cat link; stat -c %U old"), "built\nmore\nroot\n");
    }
    expect_nothing_left();
}

ON_EACH_BARE_RUNTIME(images, a_bundle_starts_with_the_images_files_too)
{
    add_image("box", WITH_STARTING_FILES, "");
    write_policy("image: box", "");
    expect_refusal(RUNTIER("bundle", "--json", "--to", "b", "--disk", "4Ki", "--", "true"), "invalid", "too_large",
                   "the image's own workspace");
    struct outcome written = RUNTIER("bundle", "--json", "--to", "b", "--lang", "sh", "-c", CHANGE_STARTING_FILES);
    struct outcome run = finish(start_bare_runtime(written), "", 0);
    cr_assert_str_eq(run.out, "built\nmore\nown\nhome\nnew\nlink\nmain.sh\nmoved\nagent\nagent\n", "%s%s", run.out,
                     run.err);
}

ON_EACH_BACKEND(images, the_job_owns_what_the_images_user_owns)
{
    add_image("box", WITH_SHELL, "--config.user app");
    write_policy("image: box", "");
    expect_output(SH("cat /srv/0 /srv/1000; cat /srv/999"), "999\n");
}

Test(images, a_writable_root_belongs_to_the_images_user)
{
    use_backend("runc");
    add_image("box", WITH_SHELL, "--config.user app");
    write_policy("image: box, writable_root: true", "");
    expect_output(SH("touch /srv/new; echo more >>/srv/999; ls /srv/new; cat /srv/999"), "999\nmore\n");
    expect_nothing_left();
}

ON_EACH_BARE_RUNTIME(images, a_bundle_holds_a_copy_of_its_image)
{
    add_image("box", WITH_SHELL "ln srv/1000 srv/twin", "--config.env A=image");
    write_policy("image: box, writable_root: true", "");
    expect_refusal(RUNTIER("bundle", "--json", "--to", "b", "--", "true"), "error", "unsupported", "writable_root");
    write_policy("image: box", "");
    struct outcome written = RUNTIER("bundle", "--json", "--to", "b", "--lang", "sh", "-c",
                                     "echo $A $(id -un) $(stat -c %U /srv/0); cat /srv/twin");
    cr_assert_eq(RUNTIER("image", "rm", "box").exit_code, 0);
    struct outcome run = finish(start_bare_runtime(written), "", 0);
    cr_assert_str_eq(run.out, "image agent root\n1000\n", "%s%s", run.out, run.err);
}

Test(images, an_image_in_use_stays_while_its_name_moves_on)
{
    use_backend("runc");
    const char *old = add_image("box", WITH_SHELL, "");
    write_policy("image: box", "");
    struct process run = START("run", "--lang", "sh", "-c", "echo ready; read -r go; cat /srv/public");
    await_output(run, "ready");
    expect_refusal(RUNTIER("image", "rm", "--json", "box"), "error", "image_in_use", "box");
    add_image("box", WITH_SHELL "echo newer >srv/public", "");
    expect_refusal(RUNTIER("image", "rm", "--json", old), "error", "image_in_use", old);
    expect_text(at(RUNTIER("image", "gc", "--json"), "removed.0"), "(absent)");
    expect_output(SH("cat /srv/public"), "newer\n");
    expect_text(finish(run, "\n", 1).out, "stored\n");

    write_policy(FORMAT("image: 'box@%s'", old), "");
    expect_text(at(RUNTIER("image", "gc", "--json"), "removed.0"), "(absent)");
    expect_output(SH("cat /srv/public"), "stored\n");
    write_policy("image: box", "");
    expect_text(at(RUNTIER("image", "gc", "--json"), "removed.0"), old);
    expect_nothing_left();
}

Test(images, the_policy_decides_which_images_a_role_may_use)
{
    use_backend("runc");
    const char *digest = add_image("box", WITH_SHELL, "");
    expect_refusal(SH("true", "--image", "box"), "denied", "image_denied", "roles.job.images");
    write_policy(FORMAT("images: ['%s', 'py*'], writable_root: true", digest), "");
    expect_output(SH("cat /srv/public", "--image", "box"), "stored\n");
    expect_text(at(RUNTIER("explain", "--json", "--image", "box", "--", "true"), "image_digest"), digest);
    expect_refusal(SH("true", "--image", "python"), "error", "image_not_found", "runtier image import");
    expect_refusal(SH("true"), "error", "unsupported", "writable_root");
    expect_nothing_left();
}

Test(images, a_digest_does_not_run_while_its_names_cannot_be_read)
{
    use_backend("runc");
    const char *digest = add_image("risky", WITH_SHELL, "--author=test");
    write_policy(FORMAT("image: '%s'", digest), "");
    expect_output(SH("echo ran"), "ran\n");
    /* With the names damaged, an `escalate` rule for the image's name could not match, so the run must be refused. */
    on_host("echo junk >>state/images/names");
    expect_refusal(SH("echo ran"), "error", "system_error", "images/names is damaged");
}

Test(images, without_id_mapped_mounts_a_job_reads_only_what_everyone_may)
{
    use_backend("runc");
    enter_private_mounts();
    cr_assert(mkdir("state", 0700) == 0 && mount("ramfs", "state", "ramfs", 0, "mode=700") == 0);
    add_image("box", WITH_STARTING_FILES, "");
    write_policy("image: box", "");
    expect_output(SH("cat /srv/1000; cat /srv/public old; touch new"), "stored\ngone\n");
    write_policy("image: box, user: root", "");
    expect_refusal(SH("true"), "error", "tier_unavailable", "id-mapped");
    write_policy("image: box, writable_root: true", "");
    expect_refusal(SH("true"), "error", "tier_unavailable", "id-mapped");
    expect_nothing_left();
}
