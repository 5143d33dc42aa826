# Calls one `rb>` method. It runs on the user's Ruby, and needs nothing but that.
require "json"

module Digdag
  class Env
    attr_reader :params, :store_params, :export_params, :state_params, :subtask_config

    def initialize(params)
      @params = params
      @store_params, @export_params, @state_params, @subtask_config = {}, {}, {}, {}
    end

    def store(values)
      @store_params.update(values)
    end

    def export(values)
      @export_params.update(values)
    end

    def set_state(values)
      @state_params.update(values)
    end

    # A task's keys; or a method's name, after its class if it has one, and then its arguments.
    def add_subtask(*parts)
      keys = parts.last.is_a?(Hash) ? parts.pop : {}
      keys = keys.merge("rb>" => parts.join(".")) unless parts.empty?
      @subtask_config["+subtask#{@subtask_config.size}"] = keys
      nil
    end
  end

  class << self
    attr_accessor :env

    def run(name)
      owner_name, _, method = name.rpartition(".")
      owner = owner_name.empty? ? TOPLEVEL_BINDING.receiver : Object.const_get(owner_name)
      if owner.is_a?(Class) && owner.public_method_defined?(method)
        owner = call(owner.method(:new), owner.instance_method(:initialize).parameters)
      end
      call(owner.method(method))
    end

    # With the arguments that it names, from the variables.
    def call(method, parameters = method.parameters)
      positional, named = [], {}
      parameters.each do |kind, name|
        if kind == :keyrest
          named.update(JSON.parse(JSON.generate(env.params), symbolize_names: true))
        elsif env.params.key?(name.to_s)
          positional << env.params[name.to_s] if %i[req opt].include?(kind)
          named[name] = env.params[name.to_s] if %i[keyreq key].include?(kind)
        elsif %i[req keyreq].include?(kind)
          abort "#{method.name} needs '#{name}', but the task has no such variable."
        end
      end
      named.empty? ? method.call(*positional) : method.call(*positional, **named)
    end
  end
end

request = JSON.parse($stdin.binmode.read.force_encoding("UTF-8"))
Digdag.env = env = Digdag::Env.new(request["params"])
$LOAD_PATH << Dir.pwd
begin
  require request["require"] if request["require"]
  Digdag.run(request["function"])
rescue StandardError, ScriptError => error
  frames = error.backtrace.reject { |frame| frame.start_with?(__FILE__) }
  abort [*frames.reverse, "#{error.class}: #{error.message.lines.first&.chomp}"].join("\n")
end
File.write(request["reply"], JSON.generate(store: env.store_params, export: env.export_params, subtasks: env.subtask_config))
