# Completion of again for fish.

# Prints the command that follows again's own options, or fails if there is none yet.
function __again_command
    argparse --stop-nonopt a/attempts= d/delay= max-delay= b/backoff= factor= j/jitter= \
        p/policy= budget= budget-policy= rate= stagger= seed= T/timeout= \
        deadline= s/signal= k/kill-after= retry-on= retry-if= stop-on= \
        stop-if= success= retry-after= max-retry-after= stdin= n/no-stdin \
        stdout= o/output= max-spool= report= q/quiet dry-run \
        c/command= between= successes= reset-after= stall= fail-if= until= \
        key= label= h/help V/version \
        -- (commandline -opc)[2..] 2>/dev/null
    and set -q argv[1]
    and string escape -- $argv
end

function __again_complete_command
    complete --do-complete (string join ' ' -- (__again_command) (commandline -ct))
end

function __again_option
    complete -c again -n 'not __again_command >/dev/null' $argv
end

complete -c again -f -a '(__again_complete_command)'
__again_option -s a -l attempts -x -d 'attempts, the first included'
__again_option -s d -l delay -x -d 'longest wait before the first retry'
__again_option -l max-delay -x -d 'longest wait before any retry'
__again_option -s b -l backoff -x -a 'exponential fixed linear' -d 'how waits grow'
__again_option -l factor -x -d 'growth of exponential waits'
__again_option -s j -l jitter -x -a 'full equal decorrelated none' -d 'how waits are randomised'
__again_option -s p -l policy -x -d 'the policy as text'
__again_option -l budget -x -d 'share a retry budget with other runs'
__again_option -l budget-policy -x -d 'settings of the budget'
__again_option -l rate -x -d 'all runs on that budget keep to this rate'
__again_option -l stagger -x -d 'first wait a random time up to this'
__again_option -s c -l command -x -d 'shell text, in place of a command'
__again_option -l between -x -d 'shell text that cleans up before each retry'
__again_option -l successes -x -d 'stop only after this many successes in a row'
__again_option -l reset-after -x -d 'an attempt this long counts as the first again'
__again_option -l stall -x -d 'end an attempt that writes nothing for this long'
__again_option -l fail-if -x -d 'an attempt has failed if a line matches'
__again_option -l until -x -d 'an attempt has failed unless a line matches'
__again_option -l seed -x -d 'make the waits repeatable'
__again_option -s T -l timeout -x -d 'limit for one attempt'
__again_option -l deadline -x -d 'limit for the whole run'
__again_option -s s -l signal -x -a 'TERM INT HUP QUIT KILL USR1 USR2' -d 'signal that ends an attempt'
__again_option -s k -l kill-after -x -d 'send KILL after this'
__again_option -l retry-on -x -d 'retry only these statuses'
__again_option -l retry-if -x -d 'retry only if a line matches'
__again_option -l stop-on -x -d 'never retry these statuses'
__again_option -l stop-if -x -d 'never retry if a line matches'
__again_option -l success -x -d 'statuses that are the goal'
__again_option -l retry-after -x -d 'take the least wait from the output'
__again_option -l max-retry-after -x -d 'give up if asked to wait longer'
__again_option -l stdin -x -a 'auto inherit null' -d 'how stdin is passed'
__again_option -s n -l no-stdin -d 'give the command no input'
__again_option -l stdout -x -a 'auto hold stream' -d 'how stdout is passed'
__again_option -s o -l output -rF -d 'replace a file on success'
__again_option -l max-spool -x -d 'most to keep on disk'
__again_option -l report -rF -d 'write JSON lines'
__again_option -l key -x -d 'the idempotency key that the attempts get'
__again_option -l label -x -d 'name this run in its messages and its report'
__again_option -s q -l quiet -d 'no line for each retry'
__again_option -l dry-run -d 'show the waits and run nothing'
__again_option -s h -l help -d 'show the help'
__again_option -s V -l version -d 'show the version'
