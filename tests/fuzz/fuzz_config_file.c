/* Any file gives sound settings or a message. */
#include "config/load.h"
#include "config/table.h"
#include "flags.h"
#include "fuzz.h"
#include "route/path.h"
#include "route/router.h"

const char program_name[] = "fuzz_config_file";
const int program_failure = 2;

/* These would look a name up, or open a file that the input names. */
static bool has_outside_setting(const config_file *part)
{
    for (const entry *one = part->top_level.first; one; one = one->next)
        if (one->row->kind == &address_kind || one->row->kind == &readable_file_kind)
            return true;
    return false;
}

static bool reaches_outside(const config_file *file)
{
    for (const config_file *one = file->services; one; one = one->next)
        if (has_outside_setting(one))
            return true;
    return has_outside_setting(file);
}

/* A pattern's own text is a path that it matches, so a later route gets that only by another
 * reading, and then with its cautious rules. */
static void check_routes(const settings *chosen, const char *any_target)
{
    const route *rules;
    for (size_t i = 0; i < chosen->pattern_count; i++) {
        const pattern *one = &chosen->patterns[i];
        const char *method = one->method ? one->method : "PUT";
        if (!one->header && !strpbrk(one->path, "%?#\\"))
            require(router_find(chosen, method, one->path, &(fields){0}, &rules) <= one->route ||
                    !rules->cautious);
    }
    require(router_find(chosen, "GET", any_target, &(fields){0}, &rules) <= chosen->route_count);
    require(!path_may_leave_root(any_target) || strpbrk(any_target, ".%"));
    char *report = NULL;
    size_t size;
    FILE *out = allocated(open_memstream(&report, &size));
    settings_report(out, chosen);
    require(fclose(out) == 0 && strstr(report, "- name: default\n"));
    free(report);
}

static void try_file(const char *text, size_t size)
{
    char why[WHY_SIZE] = "";
    config_file file;
    settings *chosen = allocated(settings_new());
    chosen->config = "etc/proxy.yaml";
    static origin only;
    require(read_origin("upstream", "unix:app", &only, why));
    chosen->upstreams = (origin_list){{&only}, 1};
    if (!config_file_parse(chosen->config, text, size, chosen, &file, why))
        require(strstr(why, chosen->config) == why);
    else if (!reaches_outside(&file) && settings_apply(chosen, &file, NULL, why))
        check_routes(chosen, text);
    else
        require(reaches_outside(&file) || why[0]);
    settings_free(chosen);
}

/* Each input is also tried as the end of a route, which random bytes would seldom reach. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char start[] = "routes:\n- name: a\n  match: /a*b\n- name: b\n  match: /";
    char *text = allocated(calloc(1, sizeof start + size));
    memcpy(mempcpy(text, start, sizeof start - 1), data, size);
    try_file(text + sizeof start - 1, size);
    try_file(text, sizeof start - 1 + size);
    free(text);
    return 0;
}
