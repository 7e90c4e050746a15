/* net-snmp keeps its state in globals, and so does this. One thread at a time may be inside it. */
#include "manager/snmp/agent.h"

#include "manager/alerts/channels.h"
#include "manager/snmp/objects.h"

// clang-format off
#include <net-snmp/agent/net-snmp-agent-includes.h>
#include <net-snmp/agent/agent_callbacks.h>
// clang-format on

#define NAME "lund-manager"
enum { PING_SECONDS = 2 };

static struct agent {
    pthread_mutex_t lock;
    const struct manager *manager;
    struct objects objects;
    double taken_at;
    bool is_connected;
} agent = { PTHREAD_MUTEX_INITIALIZER };

static int handle(netsnmp_mib_handler *handler, netsnmp_handler_registration *registration,
                  netsnmp_agent_request_info *info, netsnmp_request_info *requests)
{
    if (manager_seconds() - agent.taken_at > 0.5) {
        objects_drop(&agent.objects);
        agent.objects = objects_take(agent.manager);
        agent.taken_at = manager_seconds();
    }
    bool next = info->mode == MODE_GETNEXT;
    for (netsnmp_request_info *request = requests; request; request = request->next)
        if (!objects_answer(&agent.objects, request->requestvb, next) && !next)
            netsnmp_set_request_error(info, request, SNMP_NOSUCHINSTANCE);
    return SNMP_ERR_NOERROR;
}

static int note_link(int major, int minor, void *session, void *context)
{
    agent.is_connected = minor == SNMPD_CALLBACK_INDEX_START;
    manager_log(agent.is_connected ? "Connected to snmpd." : "Lost the connection to snmpd.");
    return 0;
}

static void serve_once(void)
{
    int count = 0, block = 0;
    fd_set readable;
    FD_ZERO(&readable);
    struct timeval timeout = { .tv_sec = 1 };
    pthread_mutex_lock(&agent.lock);
    snmp_select_info(&count, &readable, &timeout, &block);
    pthread_mutex_unlock(&agent.lock);

    select(count, &readable, NULL, NULL, &timeout);
    WITH_THREAD_LOCK(&agent.lock);
    agent_check_and_process(false);
}

static void configure(const struct manager *manager)
{
    static const oid root[] = { LUND_MIB };
    /* It needs no MIB, and no file of net-snmp's. */
    netsnmp_set_mib_directory("");
    netsnmp_config_remember((char[]){ "mibs :" });
    netsnmp_ds_set_boolean(NETSNMP_DS_LIBRARY_ID, NETSNMP_DS_LIB_DONT_PERSIST_STATE, true);
    netsnmp_ds_set_boolean(NETSNMP_DS_LIBRARY_ID, NETSNMP_DS_LIB_DONT_READ_CONFIGS, true);
    netsnmp_ds_set_boolean(NETSNMP_DS_LIBRARY_ID, NETSNMP_DS_LIB_ALARM_DONT_USE_SIG, true);
    set_persistent_directory(manager->state_dir);
    netsnmp_register_loghandler(NETSNMP_LOGHANDLER_STDERR, LOG_ERR);

    netsnmp_enable_subagent();
    netsnmp_ds_set_string(NETSNMP_DS_APPLICATION_ID, NETSNMP_DS_AGENT_X_SOCKET,
                          manager->settings.agentx);
    snmp_register_callback(SNMP_CALLBACK_APPLICATION, SNMPD_CALLBACK_INDEX_START, note_link, NULL);
    snmp_register_callback(SNMP_CALLBACK_APPLICATION, SNMPD_CALLBACK_INDEX_STOP, note_link, NULL);
    init_agent(NAME);
    netsnmp_ds_set_int(NETSNMP_DS_APPLICATION_ID, NETSNMP_DS_AGENT_AGENTX_PING_INTERVAL,
                       PING_SECONDS);
    netsnmp_register_handler(
        netsnmp_create_handler_registration(NAME, handle, root, MIB_LENGTH, HANDLER_CAN_RONLY));
}

static void *run_agent(void *argument)
{
    const struct manager *manager = argument;
    pthread_mutex_lock(&agent.lock);
    init_snmp(NAME);
    if (!agent.is_connected)
        manager_log("snmpd does not answer at %s. It needs \"master agentx\", and agentXPerms that "
                    "let this user in. The connection is tried again and again.",
                    manager->settings.agentx);
    pthread_mutex_unlock(&agent.lock);
    for (;;)
        serve_once();
    return NULL;
}

void agent_start(const struct manager *manager)
{
    WITH_THREAD_LOCK(&agent.lock);
    agent.manager = manager;
    configure(manager);
    manager_spawn(run_agent, (void *)manager);
}

static void send_trap(const json_t *alert)
{
    static const oid trap_oid[] = { 1, 3, 6, 1, 6, 3, 1, 1, 4, 1, 0 }, kind[] = { LUND_MIB, 0, 1 };
    static const char *const keys[] = { "severity", "type", "pool", "subject", "message" };
    netsnmp_variable_list *variables = NULL;
    snmp_varlist_add_variable(&variables, trap_oid, ARRAY_COUNT(trap_oid), ASN_OBJECT_ID, kind,
                              sizeof kind);
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++) {
        const oid name[] = { LUND_MIB, 1, 5, i + 1, 0 };
        const char *text = text_of(alert, keys[i]);
        snmp_varlist_add_variable(&variables, name, ARRAY_COUNT(name), ASN_OCTET_STR, text,
                                  strnlen(text, 255));
    }
    send_v2trap(variables);
    snmp_free_varbind(variables);
}

int traps_send(const struct manager *manager, struct bundle bundle, struct error *error)
{
    WITH_THREAD_LOCK(&agent.lock);
    if (!agent.is_connected)
        return error_set(error, -ENOTCONN, "snmpd does not answer at %s.",
                         manager->settings.agentx);
    for_each_of(alert, bundle.alerts)
        send_trap(alert);
    return 0;
}
